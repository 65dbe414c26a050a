"""The XDF writer and the recorder process."""
