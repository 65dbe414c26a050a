from gazewave.study.lock import acquire_lock, is_locked


def test_is_locked_does_not_recreate_deleted_directory(tmp_path):
    lock = tmp_path / "run" / ".lock"
    assert not is_locked(lock) and not lock.parent.exists()
    with acquire_lock(lock, "taken"):
        assert is_locked(lock)
