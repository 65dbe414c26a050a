"""The `pictures` protocol: free viewing of, or search in, a directory of images."""
