"""Run folders on disk, and the snapshot that their events add up to. See docs/architecture.md."""
