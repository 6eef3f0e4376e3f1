#include "validate/verdict/coincidence.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "validate/verdict/statistics.h"

namespace assay {
namespace {

/// Values coincide within this share of their size.
constexpr float kReach = 1e-4F;
/// A sound runtime may have so many times the runs' noise, and so flip as many times their ties.
constexpr int64_t kMargin = 8;
constexpr int64_t kMaxElements = 1024;
constexpr double kTellingRarity = 0.6;
/// One in so many elements may differ unnoticed.
constexpr int64_t kElementsPerSlip = 64;

std::vector<float> thinned(const Tensor& excerpt) {
  std::vector<float> some(std::min(excerpt.size(), kMaxElements));
  // A large prime as the stride reaches every row and every column.
  for (int64_t i = 0; i < std::ssize(some); ++i) some[i] = excerpt.data<float>()[i * 1'000'003 % excerpt.size()];
  return some;
}

std::vector<float> reaches_around(std::vector<float> values) {
  const auto typical = static_cast<float>(rms_of(std::vector<double>(values.begin(), values.end())));
  for (float& value : values) value = kReach * (std::abs(value) + typical);
  return values;
}

/// How new one result is, in the two ways.
struct Newness {
  explicit Newness(int64_t size) : from_nearest(size), is_unseen(size, 1) {}

  void compare(std::span<const float> own, std::span<const float> other, std::span<const float> reaches, float share) {
    int32_t differing = 0;
    int32_t* unseen = is_unseen.data();
#pragma omp simd reduction(+ : differing)
    for (size_t i = 0; i < own.size(); ++i) {
      const int32_t differs = std::abs(own[i] - other[i]) > share * reaches[i];
      differing += differs;
      unseen[i] &= differs;
    }
    from_nearest = std::min<int64_t>(from_nearest, differing);
  }
  std::array<int64_t, 2> counts() const { return {from_nearest, std::count(is_unseen.begin(), is_unseen.end(), 1)}; }

  int64_t from_nearest;
  std::vector<int32_t> is_unseen;
};

/// Whether the same runs are as new as the result in all samples, far more often than by chance. Then the samples share
/// a tie, as in a zero point of 127.5, and do not each add to the evidence.
bool share_a_tie(std::vector<std::span<const double>> samples, bool among_amplified) {
  std::erase_if(samples, [](std::span<const double> rarities) { return rarities.back() >= kTellingRarity; });
  size_t runs = samples.empty() ? 0 : SIZE_MAX;
  for (const std::span<const double> rarities : samples) runs = std::min(runs, rarities.size() - 1);
  std::vector<size_t> group;
  for (size_t run = 0; run < runs; ++run) {
    if (Measurement::is_amplified(run) == among_amplified) group.push_back(run);
  }
  std::vector<size_t> always_new = group;
  double expected = group.size();
  for (const std::span<const double> rarities : samples) {
    const auto is_new = [&](size_t run) {
      return rarities[run] < kTellingRarity && rarities[run] <= 2 * rarities.back();
    };
    expected *=
        static_cast<double>(std::count_if(group.begin(), group.end(), is_new)) / std::max<size_t>(group.size(), 1);
    std::erase_if(always_new, std::not_fn(is_new));
  }
  return always_new.size() >= 2 && always_new.size() > 3 * expected;
}

/// Chernoff's bound, if each sample's last rarity were drawn from all of its rarities.
double chance_of_rarities(const std::vector<std::span<const double>>& samples) {
  double best = 1;
  for (double power = 0.25; power < 50; power *= 1.25) {
    double bound = 1;
    for (const std::span<const double> rarities : samples) {
      double sum = 0;
      for (const double rarity : rarities) sum += std::pow(rarities.back() / rarity, power);
      bound *= sum / rarities.size();
    }
    best = std::min(best, bound);
  }
  return best;
}

}  // namespace

bool lie_apart(const Tensor& a, const Tensor& b) {
  const std::vector<float> values = excerpt_of(b).to_vector<float>();
  Newness newness(std::ssize(values));
  newness.compare(excerpt_of(a).to_vector<float>(), values, reaches_around(values), 1);
  return newness.from_nearest > 0;
}

Coincidence::Coincidence(const Measurement& measurement, int output, const Tensor& result) {
  std::vector<std::vector<float>> all{thinned(excerpt_of(measurement.truth(output)))};
  for (const Tensor& run : measurement.excerpts(output)) all.push_back(thinned(run));
  all.push_back(thinned(result));
  const std::vector<float> reaches = reaches_around(all.front());

  std::vector<std::array<int64_t, 2>> counts;
  for (size_t own = 1; own < all.size(); ++own) {
    Newness newness(std::ssize(reaches));
    for (size_t other = 0; other + 1 < all.size() && newness.from_nearest > 0; ++other) {
      if (other != own) newness.compare(all[own], all[other], reaches, own + 1 < all.size() ? 1.0F / kMargin : 1);
    }
    counts.push_back(newness.counts());
  }
  const int64_t slips = std::ssize(reaches) / kElementsPerSlip;
  for (size_t way = 0; way < rarities_.size(); ++way) {
    for (const auto& own : counts) {
      const auto is_as_new = [&](const auto& other) { return own[way] <= slips || kMargin * other[way] >= own[way]; };
      rarities_[way].push_back(static_cast<double>(std::count_if(counts.begin(), counts.end(), is_as_new)) /
                               counts.size());
    }
  }
}

bool Coincidence::is_suspicious() const { return std::min(rarities_[0].back(), rarities_[1].back()) < kTellingRarity; }

double chance_of(std::span<const Coincidence> samples) {
  double least = 1;
  for (const size_t way : {0, 1}) {
    std::vector<std::span<const double>> rarities;
    for (const Coincidence& sample : samples) rarities.emplace_back(sample.rarities_[way]);
    if (share_a_tie(rarities, false) || share_a_tie(rarities, true)) continue;
    least = std::min(least, chance_of_rarities(rarities));
  }
  return least;
}

}  // namespace assay
