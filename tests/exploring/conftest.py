import pytest
import tomli_w


@pytest.fixture
def vault(tmp_path):
    """Write a job for a vault, whose options are the keyword arguments."""

    def write(kind="SavedVault", **options):
        path = tmp_path / f"{kind}.toml"
        job = {"steps": 1200, "env": {"id": f"kinds.vault:{kind}-v0", "options": options}}
        job |= {"rollout": {"lanes": 3, "shard_size": 1, "segment": 64}}
        path.write_text(tomli_w.dumps(job | {"runtime": {"checkpoint_every_s": 0}}))
        return path

    return write
