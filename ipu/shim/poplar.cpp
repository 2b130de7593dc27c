// A C interface to the part of Poplar that tilefeed uses. src/engine/poplar/ffi.rs is its other
// half. Each function returns whether it succeeded, and no exception leaves it.
//
// This file has met neither the real SDK nor an IPU: only the stand-in under tests/.

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <poplar/CycleCount.hpp>
#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>
#include <poplar/Graph.hpp>
#include <poplar/Program.hpp>
#include <poplar/exceptions.hpp>

namespace tilefeed {

namespace program = poplar::program;

struct Failure {
  char text[4096];
};

struct Bytes {
  char *start;
  std::size_t len;

  std::string string() const { return {start, len}; }
};

struct Span {
  std::size_t variable, start, end;
};

enum DataType : std::uint32_t { U32, I32, F32, F16 };

// One graph. Variables, compute sets and programs are numbered in the order of their making.
struct Model {
  poplar::Graph graph;
  std::vector<poplar::Tensor> variables;
  std::vector<poplar::ComputeSet> sets;
  // The vertex that fields are being set on.
  std::optional<poplar::VertexRef> vertex;
  // The sequences that have begun and not ended, innermost last.
  std::vector<program::Sequence> open;
  std::vector<program::Program> programs;
  std::optional<poplar::Engine> engine;

  explicit Model(const poplar::Target &target) : graph(target) {}

  poplar::Tensor tensor(Span span) const {
    return variables.at(span.variable).slice(span.start, span.end);
  }

  program::Sequence &innermost() { return open.at(open.size() - 1); }

  program::Sequence end() {
    program::Sequence ended = std::move(innermost());
    open.pop_back();
    return ended;
  }
};

struct Session {
  poplar::Device device;
  std::optional<Model> model;
};

namespace {

template <class Body> bool guard(Failure &failure, Body body) noexcept {
  const auto report = [&](const char *kind, const char *what) {
    std::snprintf(failure.text, sizeof failure.text, "%s: %s", kind, what);
    return false;
  };
  try {
    body();
    return true;
  } catch (const poplar::poplar_error &error) {
    return report(error.type.c_str(), error.what());
  } catch (const std::exception &error) {
    return report("C++ exception", error.what());
  } catch (...) {
    return report("C++ exception", "of an unknown type");
  }
}

template <class Body> bool onModel(Failure &failure, Session &session, Body body) noexcept {
  return guard(failure, [&] { body(session.model.value()); });
}

poplar::Type typeOf(DataType data) {
  switch (data) {
  case U32:
    return poplar::UNSIGNED_INT;
  case I32:
    return poplar::INT;
  case F32:
    return poplar::FLOAT;
  case F16:
    return poplar::HALF;
  }
  throw std::invalid_argument("no such element type");
}

template <class T> T fromBits(std::uint32_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

std::string handle(const char *kind, std::size_t number) { return kind + std::to_string(number); }

} // namespace

extern "C" {

bool tilefeed_poplar_open(Failure &failure, Session *&session, std::uint32_t &tiles) noexcept {
  return guard(failure, [&] {
    const auto manager = poplar::DeviceManager::createDeviceManager();
    auto devices = manager.getDevices(poplar::TargetType::IPU, 1);
    for (auto &device : devices) {
      if (device.attach()) {
        tiles = device.getTarget().getNumTiles();
        session = new Session{std::move(device), std::nullopt};
        return;
      }
    }
    throw poplar::poplar_error(devices.empty() ? "this machine has none" : "all are in use");
  });
}

void tilefeed_poplar_close(Session *session) noexcept {
  const std::unique_ptr<Session> owned(session);
  Failure ignored;
  guard(ignored, [&] {
    owned->model.reset();
    owned->device.detach();
  });
}

bool tilefeed_poplar_new_graph(Failure &failure, Session &session) noexcept {
  return guard(failure, [&] { session.model.emplace(session.device.getTarget()); });
}

bool tilefeed_poplar_add_codelets(Failure &failure, Session &session, Bytes path) noexcept {
  return onModel(failure, session, [&](Model &model) { model.graph.addCodelets(path.string()); });
}

bool tilefeed_poplar_add_variable(Failure &failure, Session &session, Bytes name, DataType data,
                                  std::size_t len) noexcept {
  return onModel(failure, session, [&](Model &model) {
    const std::vector<std::size_t> shape{len};
    model.variables.push_back(model.graph.addVariable(typeOf(data), shape, name.string()));
  });
}

bool tilefeed_poplar_map(Failure &failure, Session &session, Span tensor,
                         std::uint32_t tile) noexcept {
  return onModel(failure, session,
                 [&](Model &model) { model.graph.setTileMapping(model.tensor(tensor), tile); });
}

bool tilefeed_poplar_add_compute_set(Failure &failure, Session &session, Bytes name) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.sets.push_back(model.graph.addComputeSet(name.string()));
  });
}

bool tilefeed_poplar_add_vertex(Failure &failure, Session &session, std::size_t set, Bytes codelet,
                                std::uint32_t tile) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.vertex.emplace(model.graph.addVertex(model.sets.at(set), codelet.string()));
    model.graph.setTileMapping(*model.vertex, tile);
  });
}

bool tilefeed_poplar_connect(Failure &failure, Session &session, Bytes field,
                             Span tensor) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.graph.connect(model.vertex.value()[field.string()], model.tensor(tensor));
  });
}

bool tilefeed_poplar_set_value(Failure &failure, Session &session, Bytes field, DataType data,
                               std::uint32_t bits) noexcept {
  return onModel(failure, session, [&](Model &model) {
    const auto target = model.vertex.value()[field.string()];
    if (data == F32) {
      model.graph.setInitialValue(target, fromBits<float>(bits));
    } else if (data == I32) {
      model.graph.setInitialValue(target, fromBits<int>(bits));
    } else {
      model.graph.setInitialValue(target, fromBits<unsigned>(bits));
    }
  });
}

bool tilefeed_poplar_host_write(Failure &failure, Session &session, std::size_t port,
                                Span tensor) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.graph.createHostWrite(handle("write", port), model.tensor(tensor));
  });
}

bool tilefeed_poplar_host_read(Failure &failure, Session &session, std::size_t port,
                               Span tensor) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.graph.createHostRead(handle("read", port), model.tensor(tensor));
  });
}

bool tilefeed_poplar_begin(Failure &failure, Session &session) noexcept {
  return onModel(failure, session, [](Model &model) { model.open.emplace_back(); });
}

bool tilefeed_poplar_execute(Failure &failure, Session &session, std::size_t set) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.innermost().add(program::Execute(model.sets.at(set)));
  });
}

bool tilefeed_poplar_copy(Failure &failure, Session &session, Span from, Span to) noexcept {
  return onModel(failure, session, [&](Model &model) {
    model.innermost().add(program::Copy(model.tensor(from), model.tensor(to)));
  });
}

bool tilefeed_poplar_end_repeat(Failure &failure, Session &session, std::uint32_t count) noexcept {
  return onModel(failure, session, [&](Model &model) {
    const program::Sequence body = model.end();
    model.innermost().add(program::Repeat(count, body));
  });
}

bool tilefeed_poplar_end_program(Failure &failure, Session &session) noexcept {
  return onModel(failure, session, [](Model &model) {
    program::Sequence whole = model.end();
    const auto cycles = poplar::cycleCount(model.graph, whole, 0, poplar::SyncType::INTERNAL);
    model.graph.createHostRead(handle("cycles", model.programs.size()), cycles);
    model.programs.push_back(whole);
  });
}

bool tilefeed_poplar_load(Failure &failure, Session &session) noexcept {
  return onModel(failure, session, [&](Model &model) {
    // An infinity or a NaN in a table is a value like any other.
    const poplar::OptionFlags options{{"debug.floatPointOpException", "false"}};
    model.engine.emplace(model.graph, model.programs, options).load(session.device);
  });
}

bool tilefeed_poplar_write(Failure &failure, Session &session, std::size_t port,
                           Bytes bytes) noexcept {
  return onModel(failure, session, [&](Model &model) {
    const void *begin = bytes.start, *end = bytes.start + bytes.len;
    model.engine.value().writeTensor(handle("write", port), begin, end);
  });
}

bool tilefeed_poplar_read(Failure &failure, Session &session, std::size_t port,
                          Bytes bytes) noexcept {
  return onModel(failure, session, [&](Model &model) {
    void *begin = bytes.start, *end = bytes.start + bytes.len;
    model.engine.value().readTensor(handle("read", port), begin, end);
  });
}

bool tilefeed_poplar_run(Failure &failure, Session &session, std::size_t number,
                         std::uint64_t &cycles) noexcept {
  return onModel(failure, session, [&](Model &model) {
    std::uint32_t halves[2];
    void *begin = halves, *end = halves + 2;
    model.engine.value().run(static_cast<unsigned>(number));
    model.engine->readTensor(handle("cycles", number), begin, end);
    cycles = std::uint64_t{halves[1]} << 32 | halves[0];
  });
}

} // extern "C"
} // namespace tilefeed
