import subprocess
import sys

from warplab import package_files as module
from warplab.package_files import digest_of, package_files


def test_the_digest_follows_code_and_data_outside_the_folders_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "PACKAGE", tmp_path)

    def digest_after(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return digest_of(package_files("course/labs"))

    edits = [("a.py", "1"), ("a.py", "2"), ("model/fitted.toml", "3"), ("model/labs/b.json", "4")]
    digests = [digest_after(*edit) for edit in edits]
    assert len(set(digests)) == 4
    for name in ("course/labs/c.py", "answers/labs/d.py", ".#a.py", "__pycache__/a.pyc"):
        assert digest_after(name, "5") == digests[-1]


def test_a_bare_import_reads_no_digest():
    script = "import warplab.package_files as p; assert not p.package_digest.cache_info().misses"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_wheel_carries_the_stand_ins_sources():
    sources = (path for path in module.PACKAGE.glob("runtime/**/*.*") if path.suffix != ".pyc")
    names = {path.relative_to(module.PACKAGE.parent).as_posix() for path in sources}
    assert any(name.endswith(".cpp") for name in names) and names <= set(package_files())
