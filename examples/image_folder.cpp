// Fine-tunes timm's ResNet-18 on a folder of JPEG or PNG images, with a subfolder for each class.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <tinytensor.hpp>
#include <tinytensor/vision.hpp>

#include "command_line.hpp"
#include "resnet18.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

void run(const CommandLine& line) {
  namespace transforms = tt::data::transforms;
  tt::manual_seed(0);
  const transforms::Compose augment{
      transforms::RandomResizedCrop(line.number("--size", 224), {.scale = {0.35, 1}}),
      transforms::RandomHorizontalFlip(),
      transforms::Normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225})};
  const tt::data::ImageFolder images(line.file(1), augment);
  tt::data::DataLoader loader({.batch_size = line.number("--batch", 32),
                               .shuffle = true,
                               .num_workers = line.number("--workers", 2),
                               .drop_last = true},
                              images);

  const nn::Linear<float> classifier(512, std::ssize(images.classes()));
  tt::StateDict weights = tt::load_safetensors(line.file(0));
  weights.update(classifier.state_dict(), "fc.");
  const auto model = resnet18(classifier);
  model.load_state_dict(weights);
  tt::optim::AdamW<float> optimizer(model.parameters(), {.lr = line.number("--lr", 3e-4)});

  while (loader.epoch() < line.number("--epochs", 3)) {
    double total_loss = 0;
    Seconds waited{};
    const auto start = Clock::now();
    for (std::int64_t step = 0; step < loader.size(); ++step) {
      const auto asked = Clock::now();
      const auto [batch, labels] = loader.next();
      waited += Clock::now() - asked;

      optimizer.zero_grad();
      const auto loss = tt::cross_entropy(model(batch), labels);
      loss.backward();
      optimizer.step();
      total_loss += loss.item();
    }
    std::cout << "epoch " << loader.epoch() << ": loss " << total_loss / loader.size() << ", "
              << Seconds(Clock::now() - start).count() << " s, of which " << waited.count()
              << " s waiting for images" << std::endl;
  }
  if (line.has("--save")) tt::save_safetensors(line.text("--save"), model.state_dict());
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv,
                     "image_folder WEIGHTS FOLDER [--epochs N] [--batch N] [--size PIXELS] "
                     "[--workers N] [--lr RATE] [--save FILE]",
                     run);
}
