from tests.data.samples import read_quietly
from tests.digits import write_digits


def test_a_hub_repo_of_loose_images_is_read_as_the_same_folder(hub, tmp_path):
    for skip, split in enumerate(["train", "Val", "Test"]):  # `imagefolder` would lose the last two
        write_digits(tmp_path / split, samples=4, names="ab", skip=4 * skip)
    files = {file.relative_to(tmp_path).as_posix(): file.read_bytes() for file in tmp_path.rglob("*.png")}
    hub.add_dataset("lab/loose", files | {"README.md": b"---\nlicense: cc-by-4.0\n---\n"})
    cohort = read_quietly("lab/loose")
    assert [len(cohort.split(name)) for name in ("train", "validation", "test")] == [4, 4, 4]
    assert (cohort.digest, cohort.license) == (read_quietly(tmp_path).digest, "cc-by-4.0")
