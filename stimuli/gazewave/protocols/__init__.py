"""Experimental protocols: trial lists, stimulus geometry and stimulus images."""
