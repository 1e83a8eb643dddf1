//! The chain from log bytes to windows, shared by the agent and the offline commands.
