// The live stream. `push` keeps the GIL, which costs less than giving it up; `replay` releases it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "stream/model.hpp"

namespace py = pybind11;

namespace ma_core::bindings {
namespace {

using stream::Model;
using stream::Setting;
using stream::Stream;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

void fill(Setting& setting, py::handle json) {
  if (py::isinstance<py::dict>(json)) {
    setting.value = Setting::Record{};
    for (const auto& [key, item] : json.cast<py::dict>()) fill(setting.add(key.cast<std::string>()), item);
  } else if (py::isinstance<py::list>(json)) {
    setting.value = Setting::List{};
    for (const py::handle item : json) fill(setting.add(), item);
  } else if (py::isinstance<py::bool_>(json)) {
    setting.value = json.cast<bool>();
  } else if (py::isinstance<py::str>(json)) {
    setting.value = json.cast<std::string>();
  } else if (py::isinstance<py::int_>(json)) {
    setting.value = json.cast<int64_t>();
  } else if (!json.is_none()) {
    setting.value = json.cast<double>();
  }
}

std::shared_ptr<Model> make_model(const py::dict& description, const py::dict& tensors, bool half) {
  stream::Bundle bundle;
  fill(bundle.description, description);
  for (const auto& [name, tensor] : tensors) {
    bundle.tensors[name.cast<std::string>()] = {tensor["dtype"].cast<std::string>(),
                                                tensor["shape"].cast<std::vector<int64_t>>(),
                                                tensor["data"].cast<std::string>()};
  }
  return std::make_shared<Model>(std::move(bundle),
                                 half ? stream::Precision::Float16 : stream::Precision::Float32);
}

// A stream that refuses other threads while it replays. The GIL guards the flag.
class Guarded {
 public:
  Guarded(std::shared_ptr<Model> model, int64_t max_cache) : stream_(std::move(model), max_cache) {}

  Stream& get() {
    if (replaying_) throw std::runtime_error("this stream is replaying on another thread; give each its own");
    return stream_;
  }

  py::array push(py::handle time_ns, py::handle values) {
    if (!PyIndex_Check(time_ns.ptr()) || PyBool_Check(time_ns.ptr())) {
      throw py::type_error(join("time_ns must be whole nanoseconds, such as a Timestamp's value, not ",
                                Py_TYPE(time_ns.ptr())->tp_name));
    }
    int overflow = 0;
    const int64_t time = PyLong_AsLongLongAndOverflow(time_ns.ptr(), &overflow);
    if (time == -1 && PyErr_Occurred()) throw py::error_already_set();
    MA_REQUIRE(!overflow, "time_ns does not fit in 64 bits");
    const auto tick = Array<double>::check_(values) ? py::reinterpret_borrow<Array<double>>(values)
                                                    : Array<double>::ensure(values);
    if (!tick) throw py::type_error("values must be numbers, in the order of the stream's columns");
    MA_REQUIRE(tick.ndim() == 1, "values must have one dimension, not ", tick.ndim());
    const std::vector<double>& forecast = get().push(time, tick.data(), tick.size());
    return new_array(forecast);
  }

  // The forecasts and, if `timed`, the nanoseconds that each push took.
  py::tuple replay(const Array<int64_t>& times, const Array<bool>& starts, const Array<double>& values,
                   bool timed) {
    Stream& stream = get();
    const py::ssize_t rows = times.size(), outputs = static_cast<py::ssize_t>(stream.outputs().size());
    MA_REQUIRE(values.ndim() == 2 && values.shape(0) == rows && starts.size() == rows,
               "times, starts and values must have a row for each tick");
    Array<double> forecasts({rows, outputs});
    Array<int64_t> latencies(timed ? rows : 0);
    double* out = forecasts.mutable_data();
    int64_t* took = latencies.mutable_data();
    const py::ssize_t columns = values.shape(1);
    {
      replaying_ = true;
      const std::unique_ptr<bool, void (*)(bool*)> done(&replaying_, [](bool* flag) { *flag = false; });
      const py::gil_scoped_release released;
      using Clock = std::chrono::steady_clock;
      for (py::ssize_t row = 0; row < rows; ++row) {
        if (starts.data()[row]) stream.reset();
        const Clock::time_point start = timed ? Clock::now() : Clock::time_point{};
        const auto& forecast = stream.push(times.data()[row], values.data() + row * columns, columns);
        if (timed) took[row] = std::chrono::nanoseconds(Clock::now() - start).count();
        out = std::copy(forecast.begin(), forecast.end(), out);
      }
    }
    return py::make_tuple(forecasts, latencies);
  }

 private:
  static py::array new_array(const std::vector<double>& values) {
    Array<double> array(static_cast<py::ssize_t>(values.size()));
    std::copy(values.begin(), values.end(), array.mutable_data());
    return std::move(array);
  }

  Stream stream_;
  bool replaying_ = false;
};

}  // namespace

void bind_stream(py::module_& module) {
  using namespace py::literals;
  py::class_<Model, std::shared_ptr<Model>>(module, "_StreamModel")
      .def(py::init(&make_model), "description"_a, "tensors"_a, "half"_a)
      .def("isa", [](const Model& model) { return model.isa; })
      .def("weight_bytes", [](const Model& model) { return model.weights.bytes(); });
  py::class_<Guarded>(module, "_Stream")
      .def(py::init<std::shared_ptr<Model>, int64_t>(), "model"_a, "max_cache"_a)
      .def("push", &Guarded::push)
      .def("replay", &Guarded::replay)
      .def("prepare", [](Guarded& self) { self.get().prepare(); })
      .def("reset", [](Guarded& self) { self.get().reset(); })
      .def("columns", [](Guarded& self) { return self.get().columns(); })
      .def("outputs", [](Guarded& self) { return self.get().outputs(); })
      .def("warm", [](Guarded& self) { return self.get().warm(); })
      .def("ticks", [](Guarded& self) { return self.get().ticks(); })
      .def("state_bytes", [](Guarded& self) { return self.get().state_bytes(); })
      .def("snapshot", [](Guarded& self) { return py::bytes(self.get().snapshot()); })
      .def("restore",
           [](Guarded& self, const py::bytes& state) { self.get().restore(std::string_view(state)); });
}

}  // namespace ma_core::bindings
