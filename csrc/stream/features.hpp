// The engine's features as a bundle describes them, and their state as a snapshot holds it.
#pragma once

#include "ops/features.hpp"
#include "stream/bundle.hpp"
#include "stream/bytes.hpp"

namespace ma_core::stream {

class Features : public ma_core::Features {
 public:
  explicit Features(const Setting& definition);

  // Writes all that the state's meaning depends on.
  void identify(Writer& writer) const;
  void save(const FeatureState& state, Writer& writer) const;
  void load(FeatureState& state, Reader& reader) const;
};

}  // namespace ma_core::stream
