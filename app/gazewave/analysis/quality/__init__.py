"""The measurements and checks that make up a recording's quality report (verdict)."""
