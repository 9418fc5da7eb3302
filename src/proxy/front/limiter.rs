//! Bounds the connections that have yet to log in, without ever turning a new one away.

use std::collections::HashMap;
use std::net::IpAddr;

use tokio_util::sync::{CancellationToken, DropGuard};

const SEATS: usize = 256;

/// When it is full, the oldest connection of the address that has the most must go. So strangers
/// push out each other, and the replica needs only the moment that its login takes.
#[derive(Default)]
pub struct LoginLimiter {
    /// Oldest first.
    waiting: Vec<(IpAddr, CancellationToken)>,
}

/// Dropping it frees the place.
pub struct Permit {
    lost: CancellationToken,
    _leaves: DropGuard,
}

impl LoginLimiter {
    pub fn admit(&mut self, address: IpAddr) -> Permit {
        self.waiting
            .retain(|(_, login_permit)| !login_permit.is_cancelled());
        if self.waiting.len() >= SEATS {
            self.evict();
        }
        let lost = CancellationToken::new();
        self.waiting.push((address, lost.clone()));
        Permit {
            _leaves: lost.clone().drop_guard(),
            lost,
        }
    }

    fn evict(&mut self) {
        let mut counts = HashMap::<IpAddr, usize>::new();
        for (address, _) in &self.waiting {
            *counts.entry(*address).or_default() += 1;
        }
        let most = counts.values().max();
        let mut oldest_first = self.waiting.iter();
        if let Some(at) = oldest_first.position(|(address, _)| counts.get(address) == most) {
            self.waiting.remove(at).1.cancel();
        }
    }
}

impl Permit {
    /// `None` if the permit was lost first.
    pub async fn keep_for<T>(self, work: impl Future<Output = T>) -> Option<T> {
        self.lost.run_until_cancelled(work).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_pushes_out_only_itself() {
        let mut limiter = LoginLimiter::default();
        let replica = limiter.admit([127, 0, 0, 1].into());
        let flood: Vec<_> = (0..3 * SEATS)
            .map(|_| limiter.admit([127, 0, 0, 2].into()))
            .collect();
        assert!(!replica.lost.is_cancelled());
        let seated = flood
            .iter()
            .filter(|login_permit| !login_permit.lost.is_cancelled());
        assert_eq!(seated.count(), SEATS - 1);
    }
}
