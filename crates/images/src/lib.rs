//! Pulls container images, and keeps their layers unpacked for overlayfs.
