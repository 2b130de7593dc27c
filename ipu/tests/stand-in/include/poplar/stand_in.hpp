// A stand-in for the documented Poplar calls that the shim makes. It is not Poplar.
//
// It has one IPU of 16 tiles, and refuses calls that are out of order or name what is not there.
// Like Poplar's own IPUModel it cannot run tile assembly, so it has host code for the few vertices
// that the tests use. A variable named "fail CALL KIND" makes that call throw.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace poplar {

struct poplar_error : std::runtime_error {
  std::string type;
  explicit poplar_error(const std::string &what, std::string type = "poplar_error")
      : std::runtime_error(what), type(std::move(type)) {}
};

namespace stand_in {

constexpr unsigned tiles = 16;
inline bool attached = false;
inline std::string planted;

inline void require(bool holds, const char *type, const std::string &what) {
  if (!holds) {
    throw poplar_error(what, type);
  }
}

inline void enter(const std::string &call) {
  const std::string prefix = "fail " + call + " ";
  if (planted.rfind(prefix, 0) != 0) {
    return;
  }
  const std::string kind = std::exchange(planted, "").substr(prefix.size());
  require(kind != "poplar", "link_error", "planted in " + call);
  if (kind == "std") {
    throw std::length_error("planted in " + call + std::string(10000, '.'));
  }
  throw 42;
}

} // namespace stand_in

struct Type {
  const char *name;
  std::size_t bytes;
};
inline constexpr Type UNSIGNED_INT{"unsigned", 4}, INT{"int", 4}, FLOAT{"float", 4},
    HALF{"half", 2};

enum class TargetType { IPU };
enum class SyncType { INTERNAL };
using OptionFlags = std::map<std::string, std::string>;

struct Target {
  unsigned getNumTiles() const { return stand_in::tiles; }
};

class Device {
  Target target;

public:
  Device() = default;
  Device(Device &&) = default;
  bool attach() const { return !std::exchange(stand_in::attached, true); }
  void detach() const { stand_in::attached = false; }
  const Target &getTarget() const { return target; }
};

struct DeviceManager {
  static DeviceManager createDeviceManager() { return {}; }
  std::vector<Device> getDevices(TargetType, unsigned ipus) const {
    return std::vector<Device>(ipus == 1);
  }
};

struct Tensor {
  struct Variable {
    Type type;
    std::vector<char> bytes;
    std::vector<bool> mapped;
  };
  std::shared_ptr<Variable> variable;
  std::size_t first, count;

  Tensor slice(std::size_t begin, std::size_t end) const {
    stand_in::require(begin <= end && end <= count, "index_error", "slice");
    return {variable, first + begin, end - begin};
  }
  std::size_t bytes() const { return count * variable->type.bytes; }
  template <class T = char> T *data() const {
    return reinterpret_cast<T *>(variable->bytes.data() + first * variable->type.bytes);
  }
};

namespace stand_in {

struct Vertex {
  std::string type, declaration, assembly;
  std::map<std::string, Tensor> fields;
  bool mapped = false;

  void run() const {
    const std::size_t trap = assembly.find("trap ");
    require(trap == std::string::npos, "application_runtime_error",
            "Tiles in excepted state\n  tile 3, worker 0: TEXCPT_PBRK" +
                assembly.substr(trap + 5, 1) + " at pc 0x4c010");
    const Tensor &output = fields.at("output");
    if (type == "Times42") {
      for (unsigned id = 0; id < 6; ++id) {
        output.data<float>()[id] = id * 42.0f;
      }
    } else if (type == "Echo") {
      for (const char *name : {"a", "b", "c"}) {
        std::memcpy(output.data() + 4 * (*name - 'a'), fields.at(name).data(), 4);
      }
    } else {
      require(type.rfind("Sum_f32x", 0) == 0, "stand_in", "no host code for " + type);
      sum(std::stoul(type.substr(8)), output);
    }
  }

  void sum(std::size_t width, const Tensor &output) const {
    const float *rows = fields.at("rows").data<float>();
    const unsigned *picks = fields.at("picks").data<unsigned>();
    const unsigned *offsets = fields.at("offsets").data<unsigned>();
    for (std::size_t at = 0; at < output.count; ++at) {
      float &total = output.data<float>()[at] = 0;
      for (unsigned pick = offsets[at / width]; pick < offsets[at / width + 1]; ++pick) {
        total += rows[picks[pick] * width + at % width];
      }
    }
  }
};

using Vertices = std::vector<std::shared_ptr<Vertex>>;

} // namespace stand_in

struct ComputeSet {
  std::shared_ptr<stand_in::Vertices> vertices;
};

struct FieldRef {
  std::shared_ptr<stand_in::Vertex> vertex;
  std::string name;
};

struct VertexRef {
  std::shared_ptr<stand_in::Vertex> vertex;
  FieldRef operator[](const std::string &name) const { return {vertex, name}; }
};

class Graph {
  friend class Engine;
  std::vector<std::string> files;
  std::vector<Tensor> variables;
  stand_in::Vertices vertices;
  std::map<std::string, Tensor> writes, reads;

  std::string fileWith(const std::string &text) const {
    for (const auto &file : files) {
      if (file.find(text) != std::string::npos) {
        return file;
      }
    }
    throw poplar_error("no codelet has " + text, "unknown_vertex_type");
  }

  static Tensor zeros(const Type &type, std::size_t count) {
    Tensor::Variable variable{type, std::vector<char>(count * type.bytes),
                              std::vector<bool>(count)};
    return {std::make_shared<Tensor::Variable>(variable), 0, count};
  }

  static void bind(const FieldRef &field, const std::string &declared, const Tensor &tensor) {
    stand_in::require(field.vertex->declaration.find(declared + " " + field.name + ";") !=
                          std::string::npos,
                      "unknown_field", declared + " " + field.name);
    field.vertex->fields.emplace(field.name, tensor);
  }

  static void initialise(const FieldRef &field, const Type &type, const void *value) {
    stand_in::enter("setInitialValue");
    const Tensor scalar = zeros(type, 1);
    std::memcpy(scalar.data(), value, type.bytes);
    bind(field, type.name, scalar);
  }

public:
  explicit Graph(const Target &) {}

  bool addCodelets(const std::string &path) {
    stand_in::enter("addCodelets");
    std::ostringstream text;
    stand_in::require(bool(text << std::ifstream(path).rdbuf()), "graph_object_load_error", path);
    files.push_back(text.str());
    return true;
  }

  Tensor addVariable(const Type &type, const std::vector<std::size_t> &shape,
                     const std::string &name = "") {
    if (name.rfind("fail ", 0) == 0) {
      stand_in::planted = name;
    }
    stand_in::enter("addVariable");
    return variables.emplace_back(zeros(type, shape.at(0)));
  }

  void setTileMapping(const Tensor &tensor, unsigned tile) {
    stand_in::enter("setTileMapping");
    stand_in::require(tile < stand_in::tiles, "invalid_tile_mapping", "tensor");
    std::fill_n(tensor.variable->mapped.begin() + tensor.first, tensor.count, true);
  }

  void setTileMapping(VertexRef vertex, unsigned tile) {
    vertex.vertex->mapped = tile < stand_in::tiles;
  }

  ComputeSet addComputeSet(const std::string &) {
    stand_in::enter("addComputeSet");
    return {std::make_shared<stand_in::Vertices>()};
  }

  VertexRef addVertex(ComputeSet set, const std::string &type) {
    stand_in::enter("addVertex");
    const auto vertex = std::make_shared<stand_in::Vertex>(stand_in::Vertex{
        type, fileWith("class " + type + " :"), fileWith("\n__runCodelet_" + type + ":"), {}});
    set.vertices->push_back(vertex);
    return {vertices.emplace_back(vertex)};
  }

  void connect(FieldRef field, const Tensor &tensor) {
    stand_in::enter("connect");
    const std::string element = tensor.variable->type.name;
    bind(field, "<" + element + ", poplar::VectorLayout::ONE_PTR, 8>>", tensor);
  }

  void setInitialValue(FieldRef field, unsigned value) { initialise(field, UNSIGNED_INT, &value); }
  void setInitialValue(FieldRef field, int value) { initialise(field, INT, &value); }
  void setInitialValue(FieldRef field, float value) { initialise(field, FLOAT, &value); }

  void createHostWrite(const std::string &handle, const Tensor &tensor) {
    stand_in::enter("createHostWrite");
    stand_in::require(writes.emplace(handle, tensor).second, "stream_connection_error", handle);
  }

  void createHostRead(const std::string &handle, const Tensor &tensor) {
    stand_in::enter("createHostRead");
    stand_in::require(reads.emplace(handle, tensor).second, "stream_connection_error", handle);
  }
};

namespace program {

struct Program {
  std::vector<std::function<void()>> steps;

  void run() const {
    for (const auto &step : steps) {
      step();
    }
  }
};

struct Sequence : Program {
  void add(const Program &program) {
    stand_in::enter("add");
    steps.push_back([program] { program.run(); });
  }
};

struct Execute : Program {
  explicit Execute(ComputeSet set) {
    steps.push_back([set] {
      for (const auto &vertex : *set.vertices) {
        vertex->run();
      }
    });
  }
};

struct Copy : Program {
  Copy(Tensor from, Tensor to) {
    stand_in::require(from.bytes() == to.bytes(), "type_error", "Copy");
    steps.push_back([from, to] { std::memcpy(to.data(), from.data(), to.bytes()); });
  }
};

struct Repeat : Program {
  Repeat(unsigned count, const Program &body) {
    steps.assign(count, [body] { body.run(); });
  }
};

} // namespace program

// Every program takes 2^32 + 7 cycles, which shows the order of the halves.
inline Tensor cycleCount(Graph &graph, program::Sequence &timed, unsigned tile, SyncType) {
  stand_in::enter("cycleCount");
  const Tensor count = graph.addVariable(UNSIGNED_INT, {2});
  graph.setTileMapping(count, tile);
  timed.steps.push_back([count] {
    count.data<unsigned>()[0] = 7;
    count.data<unsigned>()[1] = 1;
  });
  return count;
}

class Engine {
  Graph graph;
  std::vector<program::Program> programs;
  bool loaded = false;

  const Tensor &find(const std::map<std::string, Tensor> &handles, const std::string &handle,
                     const void *begin, const void *end) const {
    const std::size_t bytes = static_cast<const char *>(end) - static_cast<const char *>(begin);
    stand_in::require(loaded && handles.count(handle) && handles.at(handle).bytes() == bytes,
                      "stream_connection_error", handle);
    return handles.at(handle);
  }

public:
  Engine(const Graph &graph, const std::vector<program::Program> &programs, const OptionFlags &)
      : graph(graph), programs(programs) {
    stand_in::enter("Engine");
    for (const auto &tensor : graph.variables) {
      for (const bool mapped : tensor.variable->mapped) {
        stand_in::require(mapped, "invalid_tile_mapping", "a tensor is not mapped");
      }
    }
    for (const auto &vertex : graph.vertices) {
      stand_in::require(vertex->mapped, "invalid_tile_mapping", "a vertex is not mapped");
    }
  }

  void load(const Device &) {
    stand_in::enter("load");
    loaded = stand_in::attached;
  }

  void run(unsigned index) {
    stand_in::enter("run");
    stand_in::require(loaded, "runtime_error", "not loaded on an attached device");
    programs.at(index).run();
  }

  void writeTensor(const std::string &handle, const void *begin, const void *end) {
    stand_in::enter("writeTensor");
    const Tensor &tensor = find(graph.writes, handle, begin, end);
    std::memcpy(tensor.data(), begin, tensor.bytes());
  }

  void readTensor(const std::string &handle, void *begin, void *end) {
    stand_in::enter("readTensor");
    const Tensor &tensor = find(graph.reads, handle, begin, end);
    std::memcpy(begin, tensor.data(), tensor.bytes());
  }
};

} // namespace poplar
