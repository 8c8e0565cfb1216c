// The live stream. `push` keeps the GIL, which costs less than giving it up; `replay` releases it.
#include "bindings/stream.hpp"

#include <algorithm>
#include <chrono>

#include "stream/model.hpp"

namespace ma_core::bindings {
namespace {

using stream::Market;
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

// A Stream or a Market that refuses other threads while it replays. The GIL guards the flag.
template <class Live>
class Guarded {
 public:
  explicit Guarded(Live stream) : stream_(std::move(stream)) {}

  Live& get() {
    if (replaying_) throw std::runtime_error("this stream is replaying on another thread; give each its own");
    return stream_;
  }

  // The forecasts and, if `timed`, the nanoseconds that each push took. `symbols` is for a Market.
  py::tuple replay(const Array<int64_t>& times, const Array<bool>& starts, const Array<double>& values,
                   bool timed, const int32_t* symbols) {
    Live& stream = get();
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
        const auto push = [&](auto... symbol) {
          if (starts.data()[row]) stream.reset(symbol...);
          const Clock::time_point start = timed ? Clock::now() : Clock::time_point{};
          const auto& forecast =
              stream.push(times.data()[row], symbol..., values.data() + row * columns, columns);
          if (timed) took[row] = std::chrono::nanoseconds(Clock::now() - start).count();
          out = std::copy(forecast.begin(), forecast.end(), out);
        };
        if constexpr (std::is_same_v<Live, Market>) {
          push(symbols[row]);
        } else {
          push();
        }
      }
    }
    return py::make_tuple(forecasts, latencies);
  }

 private:
  Live stream_;
  bool replaying_ = false;
};

template <class Live>
auto bind_live(py::module_& module, const char* name) {
  using namespace py::literals;
  using Self = Guarded<Live>;
  return py::class_<Self>(module, name)
      .def(py::init(
               [](std::shared_ptr<Model> model, int64_t max_cache, int64_t max_gap_ns, int64_t swap_ticks) {
                 return Self(Live(std::move(model), {max_cache, max_gap_ns, swap_ticks}));
               }),
           "model"_a, "max_cache"_a, "max_gap_ns"_a, "swap_ticks"_a)
      .def("copy", [](Self& self) { return Self(self.get()); })
      .def("rewind", [](Self& self, py::handle time_ns) { self.get().rewind(nanoseconds(time_ns)); })
      .def("swap", [](Self& self, std::shared_ptr<Model> model) { self.get().swap(std::move(model)); })
      .def("health", [](Self& self, py::handle now_ns) { return health_rows(self.get(), now_ns); })
      .def("prepare", [](Self& self) { self.get().prepare(); })
      .def("reset", [](Self& self) { self.get().reset(); })
      .def("columns", [](Self& self) { return self.get().columns(); })
      .def("outputs", [](Self& self) { return self.get().outputs(); })
      .def("state_bytes", [](Self& self) { return self.get().state_bytes(); })
      .def("snapshot", [](Self& self) { return py::bytes(self.get().snapshot()); })
      .def("restore",
           [](Self& self, const py::bytes& state) { self.get().restore(std::string_view(state)); });
}

template <class Live, class... Symbol>
py::array push(Guarded<Live>& self, py::handle time_ns, py::handle values, Symbol... symbol) {
  const int64_t time = nanoseconds(time_ns);
  const Array<double> tick = numbers(values, "the stream's columns");
  return new_array(self.get().push(time, symbol..., tick.data(), tick.size()));
}

int symbol_number(Guarded<Market>& self, py::handle name) {
  if (!py::isinstance<py::str>(name))
    throw py::type_error("a model that was fitted together needs symbol=, the name of the tick's symbol");
  return self.get().symbol(name.cast<std::string_view>());
}

void bind_streams(py::module_& module) {
  using One = Guarded<Stream>;
  bind_live<Stream>(module, "_Stream")
      .def("push",
           [](One& self, py::handle time_ns, py::handle values) { return push(self, time_ns, values); })
      .def("replay",
           [](One& self, const Array<int64_t>& times, const Array<bool>& starts, const Array<double>& values,
              bool timed) { return self.replay(times, starts, values, timed, nullptr); })
      .def("set_symbol", [](One& self, std::string_view name) { self.get().set_symbol(name); })
      .def("symbol", [](One& self) { return self.get().symbol(); })
      .def("warm", [](One& self) { return self.get().warm(); })
      .def("ticks", [](One& self) { return self.get().ticks(); });
  using All = Guarded<Market>;
  bind_live<Market>(module, "_Market")
      .def("push", [](All& self, py::handle time_ns, py::handle values,
                      py::handle symbol) { return push(self, time_ns, values, symbol_number(self, symbol)); })
      .def("replay",
           [](All& self, const Array<int64_t>& times, const Array<bool>& starts, const Array<double>& values,
              const Array<int32_t>& symbols, bool timed) {
             MA_REQUIRE(symbols.size() == times.size(), "symbols must have a number for each tick");
             return self.replay(times, starts, values, timed, symbols.data());
           })
      .def("symbol", &symbol_number)
      .def("reset_symbol", [](All& self, int symbol) { self.get().reset(symbol); })
      .def("warm", [](All& self, int symbol) { return self.get().warm(symbol); })
      .def("ticks", [](All& self, int symbol) { return self.get().ticks(symbol); });
}

}  // namespace

void bind_stream(py::module_& module) {
  using namespace py::literals;
  py::class_<Model, std::shared_ptr<Model>>(module, "_StreamModel")
      .def(py::init(&make_model), "description"_a, "tensors"_a, "half"_a)
      .def("isa", [](const Model& model) { return model.isa; })
      .def("weight_bytes", [](const Model& model) { return model.weights.bytes(); });
  bind_streams(module);
}

}  // namespace ma_core::bindings
