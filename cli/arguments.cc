#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "cli/completion.h"
#include "cli/terminal.h"
#include "cli/values.h"
#include "formats/producer.h"
#include "validate/option_values.h"

namespace assay::cli {
namespace {

using Text = const std::string&;
using Setter = std::function<void(Text)>;

constexpr int kMaxThreads = 1024;

/// Of two values for one name, neither may be dropped in silence.
template <class T>
void add_once(std::map<std::string, T>& entries, const std::pair<std::string, T>& entry) {
  if (entries.insert(entry).first->second != entry.second) fail("'{}' is given two values", entry.first);
}

/// Declares the operands and options of one command.
class Command {
 public:
  Command(CLI::App& app, Arguments& arguments, Text name, Text job, Text examples)
      : command_(*app.add_subcommand(name, job)), arguments_(arguments), options_(arguments.zoo.options) {
    command_.footer("Examples:\n" + examples);
  }

  CLI::Option& operand(Text name, Text help) {
    return *add(name, "", help, [&operands = arguments_.operands](Text text) { operands.emplace_back(text); });
  }
  CLI::Option& option(Text name, Text kind, Text help, const Setter& set) {
    return *add(name, kind, help, set)->group(group_);
  }
  CLI::Option& path(Text name, Text help, std::filesystem::path& target, Text kind = "FILE") {
    return option(name, kind, help, [&target](Text text) { target = text; });
  }
  void repeatable(Text name, Text kind, Text help, const Setter& set) {
    option(name, kind, help + " (repeatable)", set).multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
  void list(Text name, Text kind, Text help, std::vector<std::string>& target) {
    repeatable(name, kind, help, [&target](Text text) { target.push_back(text); });
  }
  void flag(Text name, Text help, bool& target) {
    command_
        .add_flag_callback(
            name, [&target] { target = true; }, help)
        ->group(group_);
  }
  void start_group(Text name) { group_ = name; }

  void add_data(Text help = "Inputs: HDF5, .npz, .npy or test_data_set_N. Default: generated ones") {
    start_group("Data");
    path("--data", help, arguments_.data);
    Options& options = options_;
    option("--samples", "N", "How many samples to generate, or at most to read",
           [&](Text text) { options.samples = parse_count(text, 1); });
    option("--seed", "N", "Seed of generated inputs", [&](Text text) { options.seed = parse_seed(text); });
    repeatable("--map", "THEIRS=OURS", "Pair a stored name with one of the model",
               [&](Text text) { add_once(options.renamed, parse_pair(text)); });
  }

  void add_cuts() {
    start_group("Model");
    ReadOptions& read = options_.read;
    repeatable("--shape", "NAME=1,3,224,224", "Fix an input's shape", [&](Text text) {
      const auto [name, dims] = parse_pair(text);
      add_once(read.shapes, {name, parse_dims(dims)});
    });
    list("--input", "NAME", "Make this tensor an input", read.inputs);
    list("--output", "NAME", "Make this tensor an output", read.outputs);
    repeatable("--freeze", "NAME=VALUE", "Replace a tensor by a constant",
               [&](Text text) { add_once(read.frozen, parse_pair(text)); });
  }

  void add_cuts_and_passes() {
    add_cuts();
    PassOptions& passes = options_.passes;
    option("--passes", "LIST", "default, none, or names with commas between", [&](Text text) { passes.passes = text; });
    list("--skip-pass", "NAME", "Leave a pass out", passes.skipped);
  }

  void add_verdict() {
    start_group("Verdict");
    ZooOptions& zoo = arguments_.zoo;
    const auto tolerance = [&]() -> Tolerance& {
      return zoo.options.tolerance ? *zoo.options.tolerance : zoo.options.tolerance.emplace();
    };
    option("--rtol", "X", "Relative tolerance, in place of measured noise",
           [=](Text text) { tolerance().rtol = parse_number(text); });
    option("--atol", "X", "Absolute tolerance, likewise; the one not given is 0",
           [=](Text text) { tolerance().atol = parse_number(text); });
    option("--precision", "f32|f16|bf16", "The type in which the reference was computed", [&](Text text) {
      zoo.options.precision = parse_precision(text);
      zoo.is_precision_given = true;
    });
    add_reports();
  }

  void add_reports() {
    add_json();
    path("--junit", "Write JUnit XML", arguments_.junit);
    path("--html", "Write one self-contained page", arguments_.html);
    path("--markdown", "Write a summary for a pull request", arguments_.markdown);
    flag("-v,--verbose", "List every case and tensor", arguments_.is_verbose);
  }

  void add_json() {
    start_group("Reports");
    path("--json", "Write JSON; - is standard output", arguments_.json);
  }

  void add_resources() {
    start_group("Resources");
    option("--threads", "N", "Default: all cores", [&threads = arguments_.threads](Text text) {
      threads = static_cast<int>(parse_count(text, 0, kMaxThreads));
    });
    path("--trace", "Write a Chrome trace, which Perfetto opens", arguments_.trace);
    flag("--no-cache", "Neither use nor keep earlier passes of a folder's cases", arguments_.no_cache);
  }

 private:
  CLI::Option* add(Text name, Text kind, Text help, const Setter& set) {
    const auto set_each = [=](const CLI::results_t& texts) {
      for (Text text : texts) {
        try {
          if (text.empty()) fail("the value is empty");
          set(text);
        } catch (const Error& error) {
          fail("{}: {}", name, error.what());
        }
      }
      return true;
    };
    return command_.add_option(name, CLI::callback_t(set_each), help)->type_name(kind);
  }

  CLI::App& command_;
  Arguments& arguments_;
  Options& options_;
  std::string group_ = "Options";
};

void add_check(CLI::App& app, Arguments& arguments) {
  Command check(app, arguments, "check", "Judge a model, or every case below a folder, against stored tensors",
                "  assay check model.onnx reference.h5\n"
                "  assay check model.xml reference.npz --rtol 1e-4 --atol 1e-5\n"
                "  assay check zoo --timeout 300 --junit report.xml --html report.html");
  check.operand("MODEL", "A model, or a folder of cases").required();
  check.operand("REFERENCE", "Default: the one beside the model");
  check.path("--source", "The model that it was converted from, to locate a fault", arguments.source);
  ZooOptions& zoo = arguments.zoo;
  check.flag("--update", "Record the results of failing cases again", zoo.update);
  check.path("--config", "Default: the folder's assay.toml", zoo.config);
  check.start_group("Folders");
  check.list("--filter", "PATTERN", "Only cases whose name holds or matches this", zoo.filters);
  check.option("--shard", "I/N", "One of N parts of the cases, or of a model's samples",
               [&](Text text) { zoo.shard = parse_shard(text); });
  check.flag("--fail-fast", "Stop at the first case that does not pass", zoo.fail_fast);
  check.add_data("Inputs, if REFERENCE holds only results");
  check.add_cuts_and_passes();
  check.add_verdict();
  check.path("--baseline", "Say what changed since this JSON report", arguments.baseline);
  check.add_resources();
  check.path("--cache-dir", "Default: ~/.cache/assay", zoo.cache, "FOLDER");
  check.option("--timeout", "SECONDS", "Limit for each case", [&](Text text) { zoo.timeout = parse_seconds(text); });
  check.option("--memory", "SIZE", "Budget for cases, such as 8G. Default: what is free",
               [&](Text text) { zoo.memory = parse_bytes(text); });
}

void add_judging_options(Command& command) {
  command.add_data();
  command.add_cuts_and_passes();
  command.add_verdict();
  command.add_resources();
}

void add_diff(CLI::App& app, Arguments& arguments) {
  Command diff(app, arguments, "diff",
               "Compare two models and name the first node at fault, or compare two tensor files",
               "  assay diff saved_model model.xml\n"
               "  assay diff source.onnx optimized.onnx --data inputs.npz --html diff.html\n"
               "  assay diff expected.h5 got.h5");
  diff.operand("SOURCE", "The model or the tensors to trust").required();
  diff.operand("CONVERTED", "The model or the tensors to judge").required();
  add_judging_options(diff);
}

void add_convert(CLI::App& app, Arguments& arguments) {
  Command convert(app, arguments, "convert", "Optimize a model, write it in any format, and check the result",
                  "  assay convert frozen.pb -o model.onnx --shape image=1,224,224,3\n"
                  "  assay convert model.onnx -o encoder.xml --output hidden");
  convert.operand("MODEL", "ONNX, TensorFlow, OpenVINO IR or text IR").required();
  convert.path("-o,--out", "Ends in .onnx, .xml or .ir", arguments.out).required();
  convert.flag("--no-check", "Do not read the file back and judge it", arguments.no_check);
  add_judging_options(convert);
}

void add_reduce(CLI::App& app, Arguments& arguments) {
  Command reduce(app, arguments, "reduce", "Cut a failing pair down to a small case that still fails",
                 "  assay reduce source.onnx converted.xml -o small && assay check small");
  reduce.operand("SOURCE", "The model to trust").required();
  reduce.operand("CONVERTED", "The model that differs from it").required();
  reduce.path("-o,--out", "Where to write the case", arguments.out, "FOLDER").required();
  add_judging_options(reduce);
}

void add_running_options(Command& command) {
  command.add_data();
  command.add_cuts_and_passes();
  command.add_json();
  command.add_resources();
}

void add_run(CLI::App& app, Arguments& arguments) {
  Command run(app, arguments, "run", "Run a model on many samples, and store inputs and results as a reference",
              "  assay run model.onnx --data inputs.npz -o reference.h5\n"
              "  assay run model.pb --samples 4 --keep 'encoder/*' -o reference.h5");
  run.operand("MODEL", "ONNX, TensorFlow, OpenVINO IR or text IR").required();
  run.path("-o,--out", "The HDF5 file to write", arguments.out).required();
  run.list("--keep", "all|PATTERN", "Store these intermediates too", arguments.keep);
  add_running_options(run);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  Command bench(app, arguments, "bench", "Time the passes and inference, and profile the nodes",
                "  assay bench model.onnx --shape image=1,3,224,224 --threads 4");
  bench.operand("MODEL", "ONNX, TensorFlow, OpenVINO IR or text IR").required();
  bench.option("--seconds", "X", "How long to measure. Default: 2",
               [&](Text text) { arguments.bench_seconds = parse_seconds(text); });
  bench.flag("-v,--verbose", "Profile every node", arguments.is_verbose);
  add_running_options(bench);
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  Command inspect(app, arguments, "inspect", "Show a model's inputs, outputs and ops, or what a tensor file holds",
                  "  assay inspect model.onnx\n  assay inspect reference.h5\n  assay inspect --ops");
  inspect.operand("FILE", "A model or a tensor file");
  inspect.flag("--ops", "List the supported ops of each format", arguments.lists_ops);
  inspect.add_cuts();
  inspect.add_json();
  inspect.add_resources();
}

void add_report(CLI::App& app, Arguments& arguments) {
  Command report(app, arguments, "report", "Merge the JSON reports of shards, and write them in other forms",
                 "  assay report shard-*.json --baseline main.json --markdown summary.md");
  report.operand("REPORT", "One or more files from --json").required()->expected(1, -1)->allow_extra_args();
  report.add_reports();
  report.path("--baseline", "Say what changed since this JSON report", arguments.baseline);
}

/// Only the chosen one, if there is one: describing them all would take a tenth of a small check.
void add_commands(CLI::App& app, Arguments& arguments, std::string_view chosen) {
  using Entry = std::pair<std::string_view, void (*)(CLI::App&, Arguments&)>;
  static constexpr Entry kCommands[] = {{"check", add_check},     {"diff", add_diff},     {"run", add_run},
                                        {"convert", add_convert}, {"reduce", add_reduce}, {"bench", add_bench},
                                        {"inspect", add_inspect}, {"report", add_report}};
  const bool is_chosen = std::ranges::count(kCommands, chosen, &Entry::first) > 0;
  for (const auto& [name, add] : kCommands) {
    if (!is_chosen || name == chosen) add(app, arguments);
  }
}

std::vector<CommandWords> words_of(const CLI::App& app) {
  std::vector<CommandWords> commands;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App* each) { return !each->get_group().empty(); })) {
    CommandWords& words = commands.emplace_back(CommandWords{command->get_name()});
    for (const CLI::Option* option : command->get_options()) {
      words.options.insert(words.options.end(), option->get_lnames().begin(), option->get_lnames().end());
    }
  }
  return commands;
}

}  // namespace

std::optional<Arguments> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("Did converting or optimizing this model change its numbers, and if so, where?", "assay");
  app.set_version_flag("--version", producer_name());
  app.require_subcommand(0, 1);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  add_commands(app, arguments, count > 1 ? words[1] : "");
  Command(app, arguments, "completion", "Print a script that completes assay's command line",
          "  source <(assay completion bash)")
      .operand("SHELL", "bash, zsh or fish")
      .required();
  app.add_subcommand("worker")->group("");
  app.footer(
      "Examples:\n  assay check model.onnx reference.h5\n  assay diff source.onnx converted.xml\n  assay check "
      "--help\n\n"
      "Exit codes: 0 all agrees, 1 some numbers differ, 2 something could not be judged.");

  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail("{}\n  see `assay {}--help`", error.what(),
         app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ");
  }
  if (app.get_subcommands().empty()) fail("a command is needed, such as check, diff or run\n  see `assay --help`");
  arguments.command = app.get_subcommands()[0]->get_name();
  if (arguments.command != "completion") return arguments;
  print(completion_script(arguments.operands[0], words_of(app)));
  return std::nullopt;
}

}  // namespace assay::cli
