// The data-set readers, the loader and the views of Eigen matrices.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <string>
#include <tinytensor/data.hpp>
#include <tinytensor/eigen.hpp>
#include <vector>

#include "scratch_folder.hpp"

namespace tt = tinytensor;
using Catch::Matchers::ContainsSubstring;
using tt::data::DataLoader;
using tt::data::Split;

namespace {

using Integers = std::vector<std::int64_t>;

std::string gzipped(const std::string& bytes) {
  const ScratchFolder folder;
  gzFile out = gzopen((folder.path / "packed").c_str(), "wb");
  gzwrite(out, bytes.data(), static_cast<unsigned>(bytes.size()));
  REQUIRE(gzclose(out) == Z_OK);
  return folder.read("packed");
}

struct DataFolder : ScratchFolder {
  /// Makes the folders that the name needs, and gzips the bytes if it ends in ".gz".
  std::filesystem::path put(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories((path / name).parent_path());
    return write(name, name.ends_with(".gz") ? gzipped(bytes) : bytes);
  }
};

std::string idx(char type, const std::vector<unsigned>& sizes, const std::vector<int>& elements) {
  std::string bytes{0, 0, type, static_cast<char>(sizes.size())};
  for (const unsigned size : sizes) {
    for (const unsigned shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  for (const int element : elements) bytes += static_cast<char>(element);
  return bytes;
}

/// An image whose planes are 0, 51 and 255, but for a last red pixel of 102.
std::string cifar_image(char label) {
  return label + std::string(1023, 0) + 'f' + std::string(1024, 51) + std::string(1024, '\xff');
}

Integers rest_of_epoch(DataLoader<std::int64_t>& loader) {
  Integers seen;
  for (const auto& [rows] : loader) {
    for (const std::int64_t row : rows.to_vector()) seen.push_back(row);
  }
  return seen;
}

template <class Matrix>
concept Viewable = requires(Matrix&& matrix) {
  tt::from_eigen(std::forward<Matrix>(matrix));
};

}  // namespace

TEST_CASE("load_idx reads every element type") {
  const DataFolder folder;
  const auto read = [&](char type, const std::vector<int>& bytes) {
    return tt::data::load_idx<double>(folder.put("array", idx(type, {1}, bytes))).item();
  };
  CHECK(read(0x08, {0xfe}) == 254);
  CHECK(read(0x09, {0xfe}) == -2);
  CHECK(read(0x0b, {0xfe, 0x01}) == -511);
  CHECK(read(0x0c, {0x80, 0, 0, 1}) == -2147483647);
  CHECK(read(0x0d, {0xbf, 0xc0, 0, 0}) == -1.5);
  CHECK(read(0x0e, {0x40, 0x04, 0, 0, 0, 0, 0, 0}) == 2.5);
  CHECK_THROWS_WITH(tt::data::load_idx<std::int64_t>(folder.path / "array"),
                    ContainsSubstring("floating-point"));
  CHECK(tt::data::load_idx(folder.put("none", idx(8, {0, 3}, {}))).shape() == tt::Shape{0, 3});
}

TEST_CASE("load_idx names the file and what is wrong with it") {
  const DataFolder folder;
  const auto refused = [&](const std::string& bytes, const char* reason) {
    CHECK_THROWS_WITH(tt::data::load_idx(folder.put("bad", bytes)),
                      ContainsSubstring("/bad\"") && ContainsSubstring(reason));
  };
  const std::string whole = idx(8, {2, 2}, {1, 2, 3, 4});
  const std::string packed = gzipped(whole);
  for (const std::string& bytes : {whole, packed}) {
    for (std::size_t length = 0; length < bytes.size(); ++length) {
      refused(bytes.substr(0, length), "truncated");
    }
  }
  std::string bad_checksum = packed;
  bad_checksum[packed.size() - 6] ^= 1;
  refused(bad_checksum, "damaged gzip");
  refused(whole + "x", "more data");
  refused(idx(0x0a, {1}, {0}), "not an IDX file");
  refused("<!DOCTYPE html>", "web page");
  refused("version 1\noid sha256:0", "Git LFS");
  refused(gzipped(packed), "gzipped twice");
  refused(idx(8, std::vector<unsigned>(9, 1), {0}), "9 dimensions");
  refused(idx(8, {1U << 31U}, {0}), "needs 2147483648 bytes, but there are 1");
  refused(idx(8, {~0U, ~0U, ~0U}, {}), "limit of 2 GiB");
  refused(idx(8, {0, ~0U, ~0U}, {}), "limit of 2 GiB");
  CHECK_THROWS_WITH(tt::data::load_idx(folder.path / "absent"), ContainsSubstring("opened"));
  CHECK_THROWS_WITH(tt::data::load_idx(folder.path), ContainsSubstring("cannot be read"));
}

TEST_CASE("load_mnist finds its files under each name in use") {
  const DataFolder folder;
  const std::string separator = GENERATE("-", ".");
  const std::string form = GENERATE("", ".gz", "/");
  const auto name = [&](const std::string& start, const std::string& end) {
    const std::string plain = start + separator + end;
    return plain + form + (form == "/" ? plain : "");
  };
  folder.put(name("t10k-images", "idx3-ubyte"), idx(8, {2, 1, 2}, {0, 51, 102, 255}));
  folder.put(name("t10k-labels", "idx1-ubyte"), idx(8, {2}, {7, 3}));
  const auto [images, labels] = tt::data::load_images(folder.path, Split::test);
  CHECK(images.shape() == tt::Shape{2, 1, 1, 2});
  CHECK(images.to_vector() == std::vector<float>{0, 0.2F, 0.4F, 1});
  CHECK(labels.to_vector() == Integers{7, 3});
}

TEST_CASE("the readers, the loader and Eigen's views take narrow types") {
  using Bytes = std::vector<std::uint8_t>;
  const DataFolder folder;
  const auto file = folder.put("train-images-idx3-ubyte", idx(8, {2, 1, 2}, {0, 51, 102, 255}));
  folder.put("train-labels-idx1-ubyte", idx(8, {2}, {7, 3}));
  folder.put("test_batch.bin", cifar_image(4));
  const auto bytes = tt::data::load_images<std::uint8_t>(folder.path).images;
  const auto halves = tt::data::load_mnist<tt::half>(folder.path).images;
  CHECK(bytes.to_vector() == Bytes{0, 51, 102, 255});
  CHECK(halves.at({0, 0, 0, 1}).bits == 0x3266);  // 0.2
  CHECK(tt::data::load_cifar10<std::uint8_t>(folder.path, Split::test).images.at({0, 1, 0, 0}) ==
        51);
  CHECK(tt::data::load_idx<std::uint8_t>(file).to_vector() == Bytes{0, 51, 102, 255});
  CHECK_THROWS_WITH(tt::data::load_idx<std::int8_t>(file),
                    ContainsSubstring("255, which does not fit int8"));

  DataLoader loader({.batch_size = 1}, bytes, halves);
  (void)loader.next();
  const auto [second, scaled] = loader.next();
  CHECK(second.to_vector() == Bytes{102, 255});
  CHECK(scaled.at({0, 0, 0, 1}) == 1);

  struct Rows : tt::data::Dataset<std::int8_t, tt::bfloat16> {
    [[nodiscard]] std::int64_t size() const override { return 2; }
    [[nodiscard]] Sample get(std::int64_t index) const override {
      return {tt::full<std::int8_t>({}, -index), tt::full<tt::bfloat16>({}, index)};
    }
  };
  const auto [whole, real] = DataLoader({.batch_size = 2}, Rows()).next();
  CHECK(tt::to_eigen(whole)(1, 0) == -1);
  CHECK(tt::to_eigen(real).cast<float>().sum() == 1);
  const Eigen::Vector2i numbers(3, -4);
  CHECK(tt::from_eigen(numbers).to_vector() == std::vector<std::int32_t>{3, -4});

  const auto table = tt::data::load_csv(folder.put("t.csv", "a,b\n255,70000\n"));
  CHECK(table.column<std::uint8_t>("a").item() == 255);
  CHECK(table.column<tt::bfloat16>("b").item() == 70144);
  CHECK_THROWS_WITH(table.column<std::int8_t>("a"), ContainsSubstring("fits int8"));
  CHECK_THROWS_WITH(table.column<tt::half>("b"), ContainsSubstring("too large for float16"));
}

TEST_CASE("load_mnist refuses files that do not belong together") {
  const DataFolder folder;
  const auto refused = [&](const char* reason) {
    CHECK_THROWS_WITH(tt::data::load_mnist(folder.path), ContainsSubstring(reason));
  };
  refused("has no train-images-idx3-ubyte");
  folder.put("train-images-idx3-ubyte", idx(8, {2}, {0, 0}));
  refused("images have three dimensions");
  folder.put("train-images-idx3-ubyte", idx(0x0b, {1, 1, 1}, {0, 0}));
  refused("does not hold bytes");
  folder.put("train-images-idx3-ubyte", idx(8, {2, 1, 1}, {0, 0}));
  refused("has no train-labels-idx1-ubyte");
  folder.put("train-labels-idx1-ubyte", idx(8, {3}, {0, 0, 0}));
  refused("2 images but 3 labels");
  CHECK_THROWS_WITH(tt::data::load_images(folder.path / "absent"),
                    ContainsSubstring("is not a folder"));
}

TEST_CASE("the shipped sample is the start of Fashion-MNIST") {
  const std::string folder = TINYTENSOR_SOURCE_DIR "/examples/data/fashion-mnist-sample";
  const auto [images, labels] = tt::data::load_mnist(folder);
  CHECK(images.shape() == tt::Shape{2000, 1, 28, 28});
  CHECK(Integers(labels.data(), labels.data() + 5) == Integers{9, 0, 0, 3, 0});
  CHECK(tt::data::load_mnist(folder, Split::test).labels.numel() == 500);
}

TEST_CASE("load_cifar10 joins the batches in order") {
  const DataFolder folder;
  const std::string inner = GENERATE("", "cifar-10-batches-bin/");
  for (char batch = 1; batch <= 5; ++batch) {
    folder.put(inner + "data_batch_" + std::to_string(batch) + (batch == 2 ? ".bin.gz" : ".bin"),
               cifar_image(batch) + cifar_image(9));
  }
  const auto [images, labels] = tt::data::load_images(folder.path);
  CHECK(labels.to_vector() == Integers{1, 9, 2, 9, 3, 9, 4, 9, 5, 9});
  CHECK(images.shape() == tt::Shape{10, 3, 32, 32});
  CHECK(images.at({9, 0, 31, 30}) == 0);
  CHECK(images.at({9, 0, 31, 31}) == 0.4F);
  CHECK(images.at({9, 1, 0, 0}) == 0.2F);
  CHECK(images.at({9, 2, 31, 31}) == 1);
}

TEST_CASE("load_cifar10 refuses wrong files") {
  const DataFolder folder;
  const auto refused = [&](const std::string& bytes, const char* reason) {
    folder.put("test_batch.bin", bytes);
    CHECK_THROWS_WITH(tt::data::load_cifar10(folder.path, Split::test), ContainsSubstring(reason));
  };
  refused("", "truncated");
  refused(cifar_image(1) + "x", "3074 bytes");
  refused(cifar_image(1) + cifar_image(10), "image 1 label 10");
  refused("\x80\x02}", "Python pickle");
  folder.put("data_batch_1", "");
  CHECK_THROWS_WITH(tt::data::load_images(folder.path), ContainsSubstring("binary version"));
}

TEST_CASE("a loader keeps the rows of its tensors together") {
  std::vector<double> memory{0, 1, 2, 3, 4, 10, 11, 12, 13, 14};
  const auto strided = tt::from_blob(memory.data(), {5, 2}, {1, 5});
  const tt::Tensor<bool> odd({5}, {false, true, false, true, false});
  DataLoader loader({.batch_size = 2, .shuffle = true}, tt::arange(5), strided, odd);
  Integers sizes;
  for (const auto& [rows, pairs, flags] : loader) {
    sizes.push_back(rows.numel());
    for (std::int64_t i = 0; i < rows.numel(); ++i) {
      CHECK(pairs.at({i, 1}) == static_cast<double>(rows.at({i}) + 10));
      CHECK(flags.at({i}) == (rows.at({i}) % 2 == 1));
    }
  }
  CHECK(sizes == Integers{2, 2, 1});
  CHECK(loader.size() == 3);
  CHECK(loader.epoch() == 1);
}

TEST_CASE("a loader gives each row once an epoch, in an order that the seed decides") {
  const auto rows = tt::arange(50);
  const Integers sorted = rows.to_vector();
  DataLoader plain({.batch_size = 64}, rows);
  CHECK(rest_of_epoch(plain) == sorted);
  DataLoader dropping({.batch_size = 8, .drop_last = true}, rows);
  CHECK(rest_of_epoch(dropping) == tt::arange(48).to_vector());
  CHECK(dropping.size() == 6);

  const auto shuffled = [&](std::uint64_t seed) {
    tt::manual_seed(seed);
    return DataLoader({.batch_size = 8, .shuffle = true}, rows);
  };
  auto loader = shuffled(1);
  auto same = shuffled(1);
  auto other = shuffled(2);
  const Integers first = rest_of_epoch(loader);
  CHECK(std::is_permutation(first.begin(), first.end(), sorted.begin(), sorted.end()));
  CHECK(first != sorted);
  CHECK(first != rest_of_epoch(loader));
  CHECK(first == rest_of_epoch(same));
  CHECK(first != rest_of_epoch(other));
}

TEST_CASE("a loader resumes from its state after any batch") {
  const int taken = GENERATE(0, 1, 2, 3, 4, 6);
  const auto rows = tt::arange(10);
  DataLoader loader({.batch_size = 4, .shuffle = true, .seed = 1}, rows);
  for (int batch = 0; batch < taken; ++batch) loader.next();
  DataLoader resumed({.batch_size = 3, .shuffle = true, .seed = 2}, rows);
  resumed.next();
  resumed.load_state(loader.state());
  CHECK(resumed.epoch() == taken / 3);
  CHECK(rest_of_epoch(resumed) == rest_of_epoch(loader));
  CHECK(rest_of_epoch(resumed) == rest_of_epoch(loader));
}

TEST_CASE("a loader refuses bad arguments and states, and stays as it was") {
  const auto rows = tt::arange(4);
  CHECK_THROWS_WITH(DataLoader({}, rows, tt::zeros({3, 2})), ContainsSubstring("[4] and [3, 2]"));
  CHECK_THROWS_WITH(DataLoader({}, tt::zeros({})), ContainsSubstring("no dimensions"));
  CHECK_THROWS_WITH(DataLoader({}, tt::zeros({0})), ContainsSubstring("no batch"));
  CHECK_THROWS_WITH(DataLoader({.batch_size = 0}, rows), ContainsSubstring("positive"));
  CHECK_THROWS_WITH(DataLoader({.batch_size = 5, .drop_last = true}, rows),
                    ContainsSubstring("4 rows give no batch of 5"));
  DataLoader loader({}, rows);
  loader.next();
  for (const Integers& state :
       {Integers{4, 0}, Integers{5, 0, 0, 0}, Integers{4, 0, -1, 0}, Integers{4, 0, 0, 4}}) {
    CHECK_THROWS_AS(loader.load_state(state), tt::Error);
  }
  CHECK(rest_of_epoch(loader) == Integers{1, 2, 3});
}

TEST_CASE("from_eigen views either storage order in place") {
  Eigen::MatrixXf columns{{1, 2, 3}, {4, 5, 6}};
  const Eigen::Matrix<float, 2, 3, Eigen::RowMajor> rows = columns;
  using Floats = std::vector<float>;
  CHECK(tt::from_eigen(columns).data() == columns.data());
  CHECK(tt::from_eigen(rows).data() == rows.data());
  CHECK(tt::from_eigen(columns).to_vector() == Floats{1, 2, 3, 4, 5, 6});
  CHECK(tt::from_eigen(rows).to_vector() == Floats{1, 2, 3, 4, 5, 6});
  CHECK(tt::from_eigen(columns.transpose()).to_vector() == Floats{1, 4, 2, 5, 3, 6});
  CHECK(tt::from_eigen(rows.rightCols(2)).to_vector() == Floats{2, 3, 5, 6});
  CHECK(tt::from_eigen(columns.row(1)).to_vector() == Floats{4, 5, 6});
  CHECK(tt::from_eigen(rows.col(1)).to_vector() == Floats{2, 5});
  CHECK(tt::from_eigen(rows.col(1)).shape() == tt::Shape{2});
  STATIC_CHECK(Viewable<Eigen::ArrayXXd&>);
  STATIC_CHECK_FALSE(Viewable<Eigen::MatrixXf>);
  STATIC_CHECK_FALSE(Viewable<decltype(columns + columns)>);
}

TEST_CASE("to_eigen maps a tensor with any strides") {
  const tt::Tensor<double> tensor({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(tt::to_eigen(tensor).data() == tensor.data());
  CHECK(tt::to_eigen(tensor) == Eigen::MatrixXd{{1, 2, 3}, {4, 5, 6}});
  double* memory = tensor.mutable_data();
  CHECK(tt::to_eigen(tt::from_blob(memory, {2, 2}, {0, 2})) == Eigen::MatrixXd{{1, 3}, {1, 3}});
  CHECK(tt::to_eigen(tt::from_blob(memory, {2}, {3})) == Eigen::MatrixXd{{1}, {4}});
  tt::to_mutable_eigen(tensor).col(1).setZero();
  CHECK(tensor.to_vector() == std::vector<double>{1, 0, 3, 4, 0, 6});
  CHECK_THROWS_WITH(tt::to_eigen(tt::zeros({1, 2, 3})), ContainsSubstring("[1, 2, 3]"));
}

TEST_CASE("a map of a temporary tensor keeps its elements, and assigning to a map copies") {
  const auto ones = tt::to_eigen(tt::ones({2, 3}));
  auto twos = tt::to_mutable_eigen(tt::full({2, 3}, 2));
  const auto threes = tt::full({2, 3}, 3);
  CHECK(ones.sum() == 6);
  twos = tt::to_mutable_eigen(threes);
  twos += 2 * ones;
  CHECK(Eigen::MatrixXf(twos).sum() == 30);
  twos = ones;
  CHECK((twos * ones.transpose()).sum() == 12);
  CHECK(threes.at({0, 0}) == 3);
}
