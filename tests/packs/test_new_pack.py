import shutil

import pytest

from packs.installing import Site, install_project
from passwright._cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new_pack")
    assert main(["new-pack", str(folder / "My-Chip")]) == 0
    return folder / "My-Chip"


@pytest.fixture(scope="module")
def site(project, tmp_path_factory):
    return install_project(tmp_path_factory.mktemp("installed"), project)


def test_the_new_pack_installs_and_is_listed(site):
    assert site.listed("list")["my_chip.fuse_add_relu"]["targets"] == ["my_chip"]
    assert (site.folders[0] / "passwright_my_chip" / "py.typed").exists()


def test_it_passes_its_own_tests_unedited(site, project):
    assert "9 passed" in site.python("-m", "pytest", "-q", project, cwd=project.parent).stdout


def test_its_tests_catch_a_wrong_body(site, project, tmp_path):
    site = Site((shutil.copytree(site.folders[0], tmp_path / "site"),))
    body = site.folders[0] / "passwright_my_chip" / "operators.py"
    body.write_text(body.read_text().replace("op.Add", "op.Sub"))
    done = site.python("-m", "pytest", "-q", project, cwd=tmp_path, status=1)
    assert "different: output 'y'" in done.stdout


def test_its_tests_catch_a_wrong_decomposition(site, project, tmp_path):
    site = Site((shutil.copytree(site.folders[0], tmp_path / "site"),))
    device = site.folders[0] / "passwright_my_chip" / "device.py"
    device.write_text(device.read_text().replace("op.Mul(x, -1)", "op.Mul(x, -2)"))
    done = site.python("-m", "pytest", "-q", project, cwd=tmp_path, status=1)
    assert "rule 'abs_by_relu'" in done.stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("3d", "cannot name a pack"),
        ("standard", "is already called 'standard'"),
        ("My-Chip", "exists and is not empty"),
    ],
)
def test_a_bad_name_gets_one_line(project, name, message, capsys):
    assert main(["new-pack", str(project.parent / name)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in project.parent.iterdir()] == ["My-Chip"]
