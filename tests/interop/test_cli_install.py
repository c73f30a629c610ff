# SPDX-License-Identifier: MIT
"""What installing does to the folders around it. test_install.py uses the result."""
import pytest


@pytest.fixture
def install(bareverbs, source, build, tmp_path):
    """Installs into tmp_path/prefix, with tmp_path/logs in place of the build's logs."""
    (tmp_path / "logs").mkdir()
    script = 'mount -n --bind logs "$1/meson-logs" && exec "$0" "$1" prefix'
    return lambda: bareverbs.call("unshare", "--user", "--map-root-user", "--mount", "sh", "-c",
                                  script, source / "packaging/install", build, cwd=tmp_path)


def test_installing_leaves_nothing_in_the_build_folder(install, tmp_path):
    """A file left by `sudo make install` would stop its owner's next `make deb` or `make test`."""
    install()
    assert (tmp_path / "prefix/bin/bareverbs").is_file()
    assert list((tmp_path / "logs").iterdir()) == []


def test_a_prefix_keeps_its_links_and_the_modes_of_its_folders(install, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "prefix/bin").mkdir(parents=True)
    (tmp_path / "prefix/bin").chmod(0o2770)
    (tmp_path / "prefix/share").symlink_to("../elsewhere")
    for _ in range(2):
        install()
    assert (tmp_path / "elsewhere/man/man1/bareverbs.1").is_file()
    assert (tmp_path / "prefix/bin").stat().st_mode & 0o7777 == 0o2770
    assert (tmp_path / "prefix/lib/libbareverbs.so").is_symlink()
