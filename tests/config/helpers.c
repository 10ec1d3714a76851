/* Parsing configs from strings, for the config tests. */
#include "tests/config/helpers.h"

Config helpers_parse(const char *text, const char *const *overrides, int override_count) {
    Config config;
    assert_ok(config_parse("job.yml", text, strlen(text), overrides, override_count, &config));
    return config;
}

Status helpers_try(const char *text, const char *const *overrides, int override_count) {
    Config config;
    Status status = config_parse("job.yml", text, strlen(text), overrides, override_count, &config);
    config_free(&config);
    return status;
}

void helpers_assert_same(Config left, Config right) {
    Text left_yaml = {0};
    Text right_yaml = {0};
    assert_ok(config_write_yaml(&left, &left_yaml));
    assert_ok(config_write_yaml(&right, &right_yaml));
    assert_string_equal(text_string(&left_yaml), text_string(&right_yaml));
    text_free(&left_yaml);
    text_free(&right_yaml);
    config_free(&left);
    config_free(&right);
}

void helpers_assert_round_trip(Config config) {
    Text yaml = {0};
    assert_ok(config_write_yaml(&config, &yaml));
    helpers_assert_same(config, helpers_parse(text_string(&yaml), NO_OVERRIDES));
    text_free(&yaml);
}
