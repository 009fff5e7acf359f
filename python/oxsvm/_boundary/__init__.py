"""What crosses to and from the Rust core: array types, records, and the control of a call."""
