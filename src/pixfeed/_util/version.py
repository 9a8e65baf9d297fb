"""The version, which also keys caches and indexes."""

VERSION = "0.1.0"
