//! Metrics, the health check, the SQL console and systemd notification.
