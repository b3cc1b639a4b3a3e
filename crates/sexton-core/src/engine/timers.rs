//! Deadlines on the caller's clock.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::Time;

/// A period of resync, where zero stands for never.
pub(crate) fn resync_period(setting: Duration) -> Duration {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    if setting.is_zero() { CENTURY } else { setting.min(CENTURY) }
}

/// Items that fall due at given times.
pub(crate) struct Timers<T>(BTreeSet<(Time, T)>);

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Ord> Timers<T> {
    pub(crate) fn set(&mut self, at: Time, item: T) {
        self.0.insert((at, item));
    }

    pub(crate) fn cancel(&mut self, at: Time, item: T) {
        self.0.remove(&(at, item));
    }

    /// Moves or cancels the one timer of `item`, whose time `timer_at` records.
    pub(crate) fn move_to(&mut self, timer_at: &mut Option<Time>, at: Option<Time>, item: &T)
    where
        T: Clone,
    {
        if *timer_at != at {
            timer_at.iter().for_each(|earlier| self.cancel(*earlier, item.clone()));
            at.iter().for_each(|at| self.set(*at, item.clone()));
            *timer_at = at;
        }
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<T> {
        if self.next()? <= now { self.0.pop_first().map(|(_, item)| item) } else { None }
    }

    pub(crate) fn next(&self) -> Option<Time> {
        self.0.first().map(|(at, _)| *at)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}
