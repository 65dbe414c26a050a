"""Read the files that preprocessing wrote."""

import csv

import mne


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def read_derived_table(study, recording, name):
    return read_rows(study.get_derivatives_directory(recording) / name)


def read_clean_eeg(study, recording):
    return mne.io.read_raw_fif(
        study.get_derivatives_directory(recording) / "clean_eeg.fif", verbose="ERROR"
    )
