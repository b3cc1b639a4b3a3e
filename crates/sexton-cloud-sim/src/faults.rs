//! What goes wrong with calls to the cloud and to the API server.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Notify;

/// How often each fault has happened.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    calls: u64,
    throttled: u64,
    lost: u64,
    crashes: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.throttled += other.throttled;
        self.lost += other.lost;
        self.crashes += other.crashes;
    }

    pub(crate) fn has_every_kind(self) -> bool {
        self.throttled.min(self.lost).min(self.crashes) > 0
    }
}

pub(crate) enum Failure {
    Throttled,
    /// The call may or may not have taken effect.
    Unanswered,
}

pub(crate) struct Faults {
    pub(crate) random: RefCell<fastrand::Rng>,
    /// The chance of each fault for one call, in percent.
    pub(crate) rate: Cell<u8>,
    pub(crate) tally: RefCell<Tally>,
    pub(crate) crash: Notify,
}

impl Faults {
    pub(crate) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            rate: Cell::new(random.u8(0..8)),
            random: random.into(),
            tally: RefCell::default(),
            crash: Notify::new(),
        }
    }

    pub(crate) fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    pub(crate) fn up_to(&self, limit: Duration) -> Duration {
        limit.mul_f64(self.random.borrow_mut().f64())
    }

    fn strikes(&self, count: fn(&mut Tally) -> &mut u64) -> bool {
        let strikes = self.below(100) < usize::from(self.rate.get());
        *count(&mut self.tally.borrow_mut()) += u64::from(strikes);
        strikes
    }

    /// One call, during which time passes. After a crash it never returns.
    pub(crate) async fn call<T>(&self, effect: impl FnOnce() -> T) -> Result<T, Failure> {
        self.tally.borrow_mut().calls += 1;
        tokio::time::sleep(self.up_to(Duration::from_millis(40))).await;
        if self.strikes(|tally| &mut tally.throttled) {
            return Err(Failure::Throttled);
        }
        let is_lost = self.strikes(|tally| &mut tally.lost);
        let outcome = (!is_lost || self.below(2) == 0).then(effect);
        if self.below(3) == 0 && self.strikes(|tally| &mut tally.crashes) {
            self.crash.notify_one();
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(self.up_to(Duration::from_millis(40))).await;
        outcome.filter(|_| !is_lost).ok_or(Failure::Unanswered)
    }
}
