//! What a pod gets of Linux under any container runtime: cgroups, limits and security settings.
