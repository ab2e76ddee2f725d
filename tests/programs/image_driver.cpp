// Reads and transforms images for test_images.py: image_driver JOB FILE...
// Tensors go to out.safetensors, and errors to its metadata, each under the file's name.
#include <cstdint>
#include <string>
#include <tinytensor/io/safetensors.hpp>
#include <tinytensor/vision.hpp>
#include <vector>

namespace tt = tinytensor;
namespace transforms = tt::data::transforms;

namespace {

void read_image(const std::string& file, tt::StateDict& out) {
  out.set(file, tt::data::load_image(file));
  out.set(file + " gray", tt::data::load_image(file, {.grayscale = true}));
  out.set(file + " as stored", tt::data::load_image(file, {.apply_exif_orientation = false}));
}

void transform_image(const std::string& file, tt::StateDict& out) {
  const tt::Tensor<float> image = tt::data::load_image(file);
  const auto add = [&](const std::string& name, const transforms::Transform& transform) {
    out.set(file + ' ' + name, transform(image));
  };
  add("shorter side", transforms::Resize(16));
  add("exact size", transforms::Resize({50, 7}));
  add("crop", transforms::CenterCrop({20, 14}));
  add("flip", transforms::RandomHorizontalFlip(1));
  add("all", transforms::Compose{transforms::Resize(24), transforms::CenterCrop(21),
                                 transforms::Normalize({0.5, 0.4, 0.3}, {0.25})});
}

void read_folder(const std::string& folder, tt::StateDict& out) {
  const tt::data::ImageFolder images(folder, transforms::RandomCrop(4));
  std::string& listing = out.metadata[folder + " files"];
  for (std::int64_t i = 0; i < images.size(); ++i) {
    listing += images.classes()[images.targets()[i]] + ' ' + images.name(i) + '\n';
  }
  const auto [batch, labels] =
      tt::data::DataLoader({.batch_size = images.size(), .num_workers = 2}, images).next();
  out.set(folder, batch);
  out.set(folder + " labels", labels);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& job = arguments.at(0);
  const auto run = job == "read" ? read_image : job == "transform" ? transform_image : read_folder;
  tt::StateDict out;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    try {
      run(arguments[i], out);
    } catch (const tt::Error& error) {
      out.metadata[arguments[i]] = error.what();
    }
  }
  tt::save_safetensors("out.safetensors", out);
}
