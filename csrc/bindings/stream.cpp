// The live stream. `push` keeps the GIL, which costs less than giving it up; `replay` releases it.
#include "bindings/stream.hpp"

#include <algorithm>
#include <chrono>

#include "stream/model.hpp"

namespace ma_core::bindings {
namespace {

using stream::Model;
using stream::Setting;
using stream::Stream;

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
  explicit Guarded(Stream stream) : stream_(std::move(stream)) {}

  Stream& get() {
    if (replaying_) throw std::runtime_error("this stream is replaying on another thread; give each its own");
    return stream_;
  }

  py::array push(py::handle time_ns, py::handle values) {
    const int64_t time = nanoseconds(time_ns);
    const Array<double> tick = numbers(values, "the stream's columns");
    return new_array(get().push(time, tick.data(), tick.size()));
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
      .def(py::init(
               [](std::shared_ptr<Model> model, int64_t max_cache, int64_t max_gap_ns, int64_t swap_ticks) {
                 return Guarded(Stream(std::move(model), {max_cache, max_gap_ns, swap_ticks}));
               }),
           "model"_a, "max_cache"_a, "max_gap_ns"_a, "swap_ticks"_a)
      .def("copy", [](Guarded& self) { return Guarded(self.get()); })
      .def("rewind", [](Guarded& self, py::handle time_ns) { self.get().rewind(nanoseconds(time_ns)); })
      .def("swap", [](Guarded& self, std::shared_ptr<Model> model) { self.get().swap(std::move(model)); })
      .def("health", [](Guarded& self, py::handle now_ns) { return health_rows(self.get(), now_ns); })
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
