//! Repairs the drifted rows of a MySQL or MariaDB replica.
