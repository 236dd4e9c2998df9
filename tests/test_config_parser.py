import contextlib
import os
import subprocess
import sys

import pytest

import fuel_stream
from fuel_stream.config_parser import Configuration, ConfigurationError
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Mapping, Parallel


@pytest.fixture
def settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FUEL_CONFIG", str(tmp_path / "fuelrc"))
    return tmp_path / "fuelrc"


@pytest.fixture
def config(settings_file):
    config = Configuration()
    config.add_config("size", int, default="1", env_var="FUEL_TEST_SIZE")
    config.add_config("name", str, env_var="FUEL_TEST_NAME")
    return config


def test_code_beats_environment_beats_file_beats_default(config, settings_file, monkeypatch):
    settings_file.touch()
    config.load_yaml()
    assert config.size == 1
    settings_file.write_text("size: 2")
    config.load_yaml()
    assert config.size == 2
    monkeypatch.setenv("FUEL_TEST_SIZE", "3")
    assert config.size == 3
    config.size = 4
    assert config.size == 4


def test_an_unset_setting_says_how_to_set_it(config):
    with pytest.raises(ConfigurationError, match="FUEL_TEST_NAME"):
        config.name  # noqa: B018


def test_a_malformed_value_names_its_setting(config):
    config.size = "large"
    with pytest.raises(ConfigurationError, match="size cannot be 'large'"):
        config.size  # noqa: B018


@pytest.mark.parametrize("key", ["sise", "SIZE", "sizes"])
def test_a_misspelt_setting_is_warned_of(config, key):
    assert not hasattr(config, key)
    with pytest.warns(UserWarning, match=r"Did you mean config\.size"):
        setattr(config, key, 2)
    assert config.size == 1


def test_a_new_setting_may_be_assigned_and_counts_in_fingerprints(config):
    config.new_key, config.new_keys = 1, [2]
    assert (config.new_key, config.new_keys) == (1, [2])
    assert config._fingerprint()["new_key"] == 1


@pytest.mark.parametrize("text", ["size:\nname:", "size: ''", "size: null"])
def test_an_empty_value_leaves_a_setting_unset(config, settings_file, monkeypatch, text):
    settings_file.write_text(text)
    monkeypatch.setenv("FUEL_TEST_SIZE", "")
    config.load_yaml()
    assert config.size == 1
    with pytest.raises(ConfigurationError, match="name is not set"):
        config.name  # noqa: B018


def test_a_named_file_that_is_missing_is_warned_of(config, monkeypatch, tmp_path):
    with pytest.warns(UserWarning, match="FUEL_CONFIG names .*fuelrc"):
        config.load_yaml()
    monkeypatch.delenv("FUEL_CONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    config.load_yaml()


@pytest.mark.parametrize("text", ["sise: 2", "- a list", "size: [unclosed"])
def test_a_bad_file_is_named(config, settings_file, text):
    settings_file.write_text(text)
    with pytest.raises(ConfigurationError, match="fuelrc"):
        config.load_yaml()


def test_a_file_written_for_fuel_is_read_on_import(settings_file, monkeypatch):
    settings_file.write_text("floatX: float64\nlocal_data_path: here\nextra_converters: a b\n")
    monkeypatch.delenv("FUEL_FLOATX", raising=False)
    monkeypatch.setenv("FUEL_DATA_PATH", f"one{os.pathsep}two")
    code = "from fuel_stream import config as c; print(c.floatX, c.data_path, c.default_seed)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "float64 ['one', 'two'] 1"


def scaled_by_a_setting(item):
    return (item[0] * fuel_stream.config.my_factor,)


def test_a_new_setting_reaches_worker_processes(monkeypatch):
    monkeypatch.setitem(vars(fuel_stream.config), "_settings", dict(fuel_stream.config._settings))
    fuel_stream.config.my_factor = 3
    stream = Parallel(
        Mapping(IndexableDataset([1, 2]).stream(), scaled_by_a_setting), 1, backend="process"
    )
    with contextlib.closing(stream):
        assert list(stream) == [(3,), (6,)]
