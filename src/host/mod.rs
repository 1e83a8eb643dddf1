//! What the kernel says about this machine.
