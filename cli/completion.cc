#include "cli/completion.h"

#include <fmt/format.h>

#include "core/error.h"

namespace assay::cli {
namespace {

/// With no reply, `-o default` completes paths.
std::string bash_script(const std::vector<CommandWords>& commands) {
  std::string names, cases;
  for (const CommandWords& command : commands) {
    names += command.name + ' ';
    cases += fmt::format("      {}) words='--{}' ;;\n", command.name, fmt::join(command.options, " --"));
  }
  return fmt::format(R"(_assay() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} words=
  if ((COMP_CWORD == 1)); then
    words='{}--help --version'
  elif [[ $current == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _assay assay
)",
                     names, cases);
}

std::string fish_script(const std::vector<CommandWords>& commands) {
  std::string script;
  for (const CommandWords& command : commands) {
    script += fmt::format(
        "complete -c assay -f -n __fish_use_subcommand -a {0}\n"
        "complete -c assay -n '__fish_seen_subcommand_from {0}' -l {1}\n",
        command.name, fmt::join(command.options, " -l "));
  }
  return script;
}

}  // namespace

std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands) {
  if (shell == "bash") return bash_script(commands);
  if (shell == "zsh") return "autoload -U +X bashcompinit && bashcompinit\n" + bash_script(commands);
  if (shell == "fish") return fish_script(commands);
  fail("there is no completion for '{}': choose bash, zsh or fish", shell);
}

}  // namespace assay::cli
