//! Readiness and the watchdog of a `Type=notify` unit. Outside one, nothing is sent.

use std::time::Duration;

use sd_notify::NotifyState;

use super::Monitor;

pub fn ready() {
    notify(NotifyState::Ready);
}

pub fn stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub async fn feed_watchdog(monitor: Monitor, timeout: Duration) {
    on_signs_of_life(&monitor, timeout / 4, || notify(NotifyState::Watchdog)).await;
}

/// Passes on the main loop's ticks. A timer alone would keep a stuck process alive.
async fn on_signs_of_life(monitor: &Monitor, period: Duration, mut feed: impl FnMut()) {
    let mut fed_for = None;
    loop {
        tokio::time::sleep(period).await;
        let last_tick = monitor.state().last_tick;
        if last_tick != std::mem::replace(&mut fed_for, last_tick) {
            feed();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn the_watchdog_is_fed_only_after_a_tick() {
        let (monitor, feeds) = (Monitor::default(), Cell::new(0));
        let period = Duration::from_millis(1);
        let watchdog = on_signs_of_life(&monitor, period, || feeds.set(feeds.get() + 1));
        let main_loop = async {
            monitor.state().last_tick = Some(std::time::Instant::now());
            while feeds.get() == 0 {
                tokio::time::sleep(period).await;
            }
            for _ in 0..20 {
                tokio::time::sleep(period).await;
            }
        };
        tokio::select! {
            () = watchdog => {}
            () = main_loop => {}
        }
        assert_eq!(feeds.get(), 1);
    }
}
