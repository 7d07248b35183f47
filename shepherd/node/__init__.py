"""Builds a node's parts from the config, and starts and stops them in order."""

from shepherd.node.node import Node, open_node

__all__ = ["Node", "open_node"]
