// Features, targets and batches, on NumPy arrays. The GIL is released; a lock guards a session's state.
#include "ops/features.hpp"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <mutex>
#include <tuple>

#include "core/error.hpp"
#include "ops/crops.hpp"
#include "ops/health.hpp"
#include "ops/targets.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Columns = std::vector<Array<double>>;
using Inputs = std::vector<std::tuple<std::string, int64_t, double, double>>;

TickColumns borrow_ticks(const Array<int64_t>& times, const Array<int64_t>& sessions, const Columns& values) {
  TickColumns ticks{times.size(), times.data(), sessions.data(), {}, false, 0};
  MA_REQUIRE(sessions.size() == ticks.rows, "times and sessions must have the same length");
  for (const Array<double>& column : values) {
    MA_REQUIRE(column.size() == ticks.rows, "every column must have a value for each time");
    ticks.values.push_back(column.data());
  }
  return ticks;
}

class Featurizer {
 public:
  explicit Featurizer(FeatureDefinition definition) : features_(std::move(definition)) {
    features_.reset(state_);
  }

  Array<double> advance(const Array<int64_t>& times, const Array<int64_t>& sessions, const Columns& values,
                        py::array_t<float, py::array::c_style> out, int threads) {
    TickColumns ticks = borrow_ticks(times, sessions, values);
    MA_REQUIRE(out.ndim() == 2 && out.shape(0) == ticks.rows && out.shape(1) >= features_.inputs(),
               "out must have a row for each tick, and a column for each input");
    Array<double> units(ticks.rows);
    if (!ticks.rows) return units;
    float* inputs = out.mutable_data();
    double* unit = units.mutable_data();
    {
      const py::gil_scoped_release released;
      const std::lock_guard lock(mutex_);
      ticks.continued = started_ && ticks.sessions[0] == session_, ticks.last_time = time_;
      features_.advance(state_, ticks, inputs, out.shape(1), unit, threads);
      started_ = true, session_ = ticks.sessions[ticks.rows - 1], time_ = ticks.times[ticks.rows - 1];
    }
    return units;
  }

  py::tuple measure(const Array<int64_t>& times, const Array<int64_t>& sessions, const Columns& values,
                    int threads) const {
    const TickColumns ticks = borrow_ticks(times, sessions, values);
    Array<double> moments({int{cpu::kMoments}, features_.inputs()}), units(ticks.rows);
    double *sums = moments.mutable_data(), *unit = units.mutable_data();
    {
      const py::gil_scoped_release released;
      features_.measure(ticks, sums, unit, threads);
    }
    return py::make_tuple(moments, units);
  }

  py::list faults(const Array<int64_t>& times, const Array<int64_t>& sessions, const Columns& values) const {
    py::list rows;
    for (const InputFault& fault : table_faults(features_, borrow_ticks(times, sessions, values)))
      rows.append(py::make_tuple(fault.input, fault.problem, fault.detail));
    return rows;
  }

 private:
  const Features features_;
  FeatureState state_;
  bool started_ = false;
  int64_t session_ = 0, time_ = 0;  // of the last tick
  std::mutex mutex_;
};

std::unique_ptr<Featurizer> make_featurizer(int levels, bool sizes, bool trades, std::vector<std::string> own,
                                            const Inputs& inputs, int64_t unit_span, double clip) {
  FeatureDefinition definition{levels, sizes, trades, std::move(own), {}, unit_span, clip};
  for (const auto& [signal, span, centre, gain] : inputs)
    definition.inputs.push_back({signal, span, centre, gain});
  return std::make_unique<Featurizer>(std::move(definition));
}

// [horizon, tick]. A horizon is a length, and whether that is in nanoseconds.
Array<double> changes_of(const Array<int64_t>& times, const Array<int64_t>& sessions,
                         const Array<double>& mids, const std::vector<std::pair<int64_t, bool>>& horizons) {
  const TickColumns ticks = borrow_ticks(times, sessions, {mids});
  Array<double> changes({static_cast<int64_t>(horizons.size()), ticks.rows});
  double* out = changes.mutable_data();
  {
    const py::gil_scoped_release released;
    for (const auto& [horizon, in_nanoseconds] : horizons) {
      mid_changes({ticks.rows, ticks.times, ticks.sessions, ticks.values[0]}, horizon, in_nanoseconds, out);
      out += ticks.rows;
    }
  }
  return changes;
}

void gather(const Array<float>& pool, const Array<int64_t>& rows, const Array<float>& gains,
            const Array<uint8_t>& draws, int dropped, py::array_t<float, py::array::c_style> out,
            int threads) {
  MA_REQUIRE(pool.ndim() == 2 && rows.ndim() == 2, "pool and rows must have two dimensions");
  const CropInputs crops{rows.shape(0), rows.shape(1), pool.shape(1), pool.shape(0), pool.data(),
                         rows.data(),   gains.data(),  draws.data(),  dropped};
  MA_REQUIRE(gains.size() == crops.crops * crops.inputs && out.size() == rows.size() * crops.inputs &&
                 (!dropped || draws.size() == out.size()),
             "gains, draws and out must match the rows and the pool");
  float* written = out.mutable_data();
  const py::gil_scoped_release released;
  gather_crops(crops, written, threads);
}

}  // namespace

void bind_features(py::module_& module) {
  using namespace py::literals;
  module.def("_mid_changes", &changes_of, "times"_a, "sessions"_a, "mids"_a, "horizons"_a);
  module.def("_gather_crops", &gather, "pool"_a, "rows"_a, "gains"_a, "draws"_a, "dropped"_a,
             "out"_a.noconvert(), "threads"_a);
  py::class_<Featurizer>(module, "_Featurizer")
      .def(py::init(&make_featurizer), "levels"_a, "sizes"_a, "trades"_a, "own"_a, "inputs"_a, "unit_span"_a,
           "clip"_a)
      .def("advance", &Featurizer::advance, "times"_a, "sessions"_a, "values"_a, "out"_a.noconvert(),
           "threads"_a)
      .def("faults", &Featurizer::faults, "times"_a, "sessions"_a, "values"_a)
      .def("measure", &Featurizer::measure, "times"_a, "sessions"_a, "values"_a, "threads"_a);
}

}  // namespace ma_core::bindings
