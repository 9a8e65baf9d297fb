"""The version, which also keys caches and indexes."""

VERSION = "0.2.0"
