// CSV files, as programs and spreadsheets save them.
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <tinytensor/data/csv.hpp>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;

namespace {

using Strings = std::vector<std::string>;

tt::data::Table table_of(const std::string& content, const tt::data::CsvOptions& options = {}) {
  return tt::data::load_csv(ScratchFolder().write("t.csv", content), options);
}

std::vector<double> numbers_of(const std::string& content,
                               const tt::data::CsvOptions& options = {}) {
  return table_of(content, options).to_tensor<double>().to_vector();
}

}  // namespace

TEST_CASE("CSV as spreadsheets save it reads the same as clean CSV") {
  for (const char* content : {
           "city,x,y\nBern,-0.5,1234.5\nKöln,2,20000\n",
           "\ufeffcity,x,y\r\nBern,-0.5,1234.5\r\nKöln,2,20000",
           "city,x,y\rBern,-5E-1,1.2345e+3\rKöln,+2.0,2e4\r\r",
           "city\tx\ty\nBern\t-.5\t1234.5\nKöln\t2.\t20000\n",
           "city|x|y\nBern|\u22120.5|1'234.5\nKöln|2|20'000\n",
           "city;x;y\nBern;-0,5;1234,5\nKöln;2;20000\n",
           "city;x;y\nBern;-0,5;1.234,5\nKöln;2;20.000\n",
           "city;x;y\nBern;-0,5;1\u00a0234,5\nKöln;2;20 000\n",
           "city,x,y\nBern,\"-0,5\",\"1234,5\"\nKöln,2,20.000\n",
           "city,x,y\nBern,-0.5,\"1,234.5\"\nKöln,2,\"20,000\"\n",
           "\"city\",\"x\",\"y\"\n\"Bern\",\"-0.5\",\"1234.5\"\n\"Köln\",\"2\",\"20000\"\n",
           "City , X , Y \n \"Bern\" , -0.5, 1234.5\n  \nKöln, 2, 20000\n",
           "city,x,y,\nBern,-0.5,1234.5,\n,,,\nKöln,2,20000,\n,,,\n",
           ",,,\n,city,x,y\n,Bern,-0.5,1234.5\n,Köln,2,20000\n",
           "sep=;\ncity;x;y\nBern;-0.5;1234.5\nKöln;2;20000\n",
           "Cities, 2024\n\ncity;x;y\nBern;-0,5;1234,5\nKöln;2;20000\n",
           "Cities,,\nExported:,2024,\n,,\ncity,x,y\nBern,-0.5,1234.5\nKöln,2,20000\n",
           "Place,Measures,\ncity,x,y\nBern,-0.5,1234.5\nKöln,2,20000\n",
           "y,x,city\n1234.5,-0.5,Bern\n20000,2,Köln\n",
       }) {
    CAPTURE(content);
    const tt::data::Table table = table_of(content);
    CHECK(table.names().size() == 3);
    CHECK(table.text("city") == Strings{"Bern", "Köln"});
    expect_values(table.columns({"x", "y"}), {2, 2}, {-0.5, 1234.5, 2, 20000});
  }
}

TEST_CASE("CSV in another encoding reads the same, or says to name it") {
  const auto wide = [](std::u16string_view content, bool high_first) {
    std::string bytes;
    for (const char16_t unit : content) {
      const char high = static_cast<char>(unit >> 8U);
      const char low = static_cast<char>(unit & 0xffU);
      bytes += high_first ? std::string{high, low} : std::string{low, high};
    }
    return bytes;
  };
  const std::u16string_view marked = u"\ufeffcity\tgröße\r\nKöln €\t1\u00a0234,5\r\n";
  const std::string unmarked = wide(marked.substr(1), false);
  const std::string windows = "city;gr\xf6\xdf\x65\r\nK\xf6ln \x80;1\xa0\x32\x33\x34,5\r\n";
  for (const tt::data::Table& table : {table_of(wide(marked, false)), table_of(wide(marked, true)),
                                       table_of(unmarked, {.encoding = "UTF-16LE"}),
                                       table_of(windows, {.encoding = "windows-1252"})}) {
    CHECK(table.text("city") == Strings{"Köln €"});
    CHECK(table.column("größe").item() == 1234.5);
  }
  CHECK_REFUSES(table_of("city\nBern\nK\xf6ln\n"), "line 3 is not UTF-8 text; name the file's");
  CHECK_REFUSES(table_of(wide(u"a,b\n1,2\n", false)), "line 1 is not UTF-8 text");
  CHECK_REFUSES(table_of("a\n1\n", {.encoding = "runes"}), "the encoding \"runes\" is unknown");

  // Longer than what is decoded at a time.
  std::u16string many = u"\ufeffname\n";
  for (int row = 0; row < 9000; ++row) many += u"€\n";
  CHECK(table_of(wide(many, false)).text("name") == Strings(9000, "€"));
}

TEST_CASE("A CSV table gives text, classes and exact numbers") {
  const tt::data::Table table = table_of(
      ",note,kind,id,x\n"
      "0,\"a, \"\"b\"\"\r\nc\",dog,9007199254740993,0.1\n"
      "1,5\" disk,cat,-9223372036854775808,-inf\n"
      "2,,dog,1.20e2,TRUE\n");
  CHECK(table.size() == 3);
  CHECK(table.names() == Strings{"", "note", "kind", "id", "x"});
  CHECK(table.text("note") == Strings{"a, \"b\"\nc", "5\" disk", ""});
  const auto [labels, classes] = table.categories("kind");
  expect_values(labels, {3}, {1, 0, 1});
  CHECK(classes == Strings{"cat", "dog"});
  expect_values(table.column<std::int64_t>("id"), {3},
                {9007199254740993, std::numeric_limits<std::int64_t>::min(), 120});
  expect_values(table.column<double>("x"), {3}, {0.1, -std::numeric_limits<double>::infinity(), 1});
  CHECK_REFUSES(table.categories("note"), "line 5, column \"note\": \"\" names no class");
  CHECK_REFUSES(table.column("y"), "no column is called \"y\"; there are \"\", \"note\", \"kind\"");
  CHECK_REFUSES(table_of("a,a\n1,2\n").column("a"), "2 columns are called \"a\"");
  CHECK(table_of("a,A\n1,2\n").column("A").item() == 2);
}

TEST_CASE("An ambiguous CSV file says which option settles it") {
  using Numbers = std::vector<double>;
  CHECK(numbers_of("a,b\n1.234,2\n") == Numbers{1.234, 2});
  CHECK(table_of("a,b\n1.234,\"1,2\"\n5,\"1,2,3\"\n").column<double>("a").at({0}) == 1.234);
  CHECK_REFUSES(numbers_of("a;b\n1.234;2\n"), "could be 1.234 or 1234; pass {.decimal");
  CHECK_REFUSES(numbers_of("a,b\n\"1,234\",2\n"), "could be 1234 or 1.234");
  CHECK_REFUSES(numbers_of("a;b\n1,234;0.5\n1;0,5\n"), "could be 1234 or 1.234");
  CHECK(numbers_of("a;b\n1.234;2\n", {.decimal = ','}) == Numbers{1234, 2});
  CHECK(numbers_of("a;b\n1.234;2\n", {.decimal = '.'}) == Numbers{1.234, 2});

  CHECK_REFUSES(table_of("5.1,setosa\n4.9,setosa\n"), "pass {.header = false}");
  CHECK(numbers_of("1,5;2\n3,5;4\n", {.header = false}) == Numbers{1.5, 2, 3.5, 4});
  CHECK(table_of("1,2\n3,4\n", {.header = false}).names() == Strings{"0", "1"});
  CHECK(numbers_of("Sales\r\n2023,2024\n3,4\n", {.header = true, .skip_rows = 1}) == Numbers{3, 4});
  CHECK_REFUSES(table_of("x\n1,5\n2,5\n"), "{.separator = ';'}");
  CHECK(numbers_of("x\n1,5\n2,5\n", {.separator = ';'}) == Numbers{1.5, 2.5});

  const std::string totals = "name,x\na,1\nb,2\nTotal,3\n";
  CHECK_REFUSES(table_of(totals), "line 4, column \"name\": \"Total\" looks like");
  CHECK(table_of(totals, {.skip_footer = 1}).size() == 2);
  CHECK(table_of(totals, {.skip_footer = 0}).size() == 3);

  CHECK_REFUSES(numbers_of("a,b\n1,\n"), "line 2, column \"b\": \"\" is a missing value");
  CHECK(numbers_of("a,b\n1,\nN/A,NaN\n", {.missing = -1}) == Numbers{1, -1, -1, -1});
  CHECK(std::isnan(numbers_of("a,b\n,1\n", {.missing = std::nan("")})[0]));
}

TEST_CASE("A damaged CSV row gets an error that names the file and the place") {
  CHECK_REFUSES(numbers_of("a,b\n1,2\n\n3,4x\n"),
                "t.csv\": line 4, column \"b\": \"4x\" is not a number");
  CHECK_REFUSES(table_of("a,b\n1,2\n3\n"), "line 3 has 1 cell, but line 1 names 2");
  CHECK_REFUSES(table_of("a,b\n1,2\n3,4,5\n6,7\n"), "line 3 has 3 cells");
  CHECK_REFUSES(table_of("a,b\n1,2\n1,234,\n"), "line 3 has 3 cells");
  CHECK_REFUSES(table_of("a,b\n1,\"2\n3,4\n"), "line 2 opens a quote that is never closed");
  CHECK_REFUSES(table_of("a,b\n1,\"2\"3\n"), "line 2 has a quoted value with text after");
  for (const std::string cell : {"1.2.3", "12 34", "--1", "1e", "0x10", "(5)", "5-", ".", "5%"}) {
    CHECK_REFUSES(numbers_of("a,b\n1," + cell), "is not a number");
  }
  CHECK_REFUSES(table_of("a\n1e39\n").column("a"), "is too large for float32");
  for (const std::string cell : {"1.5", "9223372036854775808", "1e19"}) {
    CHECK_REFUSES(table_of("a\n" + cell).column<std::int64_t>("a"), "is not a whole number");
  }
  CHECK_REFUSES(table_of(""), "it has no rows");
  CHECK_REFUSES(table_of("a,b\n"), "it has no rows of data");
  CHECK_REFUSES(table_of("\xff\xfex"), "line 1 is not UTF-16 text");
  CHECK_REFUSES(table_of("PK\3\4"), "it is a workbook");
  CHECK_REFUSES(table_of("<!DOCTYPE html>"), "web page");
  CHECK_REFUSES(table_of("a\n1", {.decimal = ';'}), "decimal must be");
  CHECK_REFUSES(tt::data::load_csv("absent.csv"), "\"absent.csv\" cannot be opened");
}
