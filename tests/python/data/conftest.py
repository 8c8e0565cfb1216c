import pytest

import ma_transformer as mt


@pytest.fixture
def read(tmp_path):
    "Writes lines to a file, and reads its ticks."

    def read(*lines, name="t.csv", **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")
        return mt.read_ticks(path, **options)

    return read
