//! A pod-manager runtime that has crun or runc run images, with no daemon.
