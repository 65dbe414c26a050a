"""The reader of XDF files, which LabRecorder and gazewave's recorder write."""
