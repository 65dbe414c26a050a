"""Import the shared Atari-HEAD trials into a study."""

from external_data import EXTERNAL_DATA_DIRECTORY


def make_study(directory):
    from gazewave import api

    api.import_files(
        directory / "study", sorted(EXTERNAL_DATA_DIRECTORY.glob("atari-head/ms_pacman/*.txt"))
    )
    return directory / "study"
