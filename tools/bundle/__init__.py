"""A folder that checks and times a GPU on a machine with no Rust and no network. See docs/testing.md."""
