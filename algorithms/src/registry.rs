//! The list of algorithms, from which rules, reports, the docs and the tests all derive.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::{Call, Collective, Rank, Result, Shape};

/// How firmly a reduction's order is fixed, from the weakest promise to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// Fixed by the layout and the plan: enough for commutative operations.
    Any,
    /// Operands stay in rank order: enough for all associative operations.
    Ranks,
    /// Exactly `((x₀ ∘ x₁) ∘ x₂) ∘ …`, whatever the layout, the size and the plan.
    LeftFold,
}

/// The reductions that an algorithm can do on one team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The strongest order that it keeps.
    pub order: Order,
    /// The largest element, in bytes.
    pub element: usize,
}

impl Limits {
    /// Any call at all.
    pub const NONE: Self = Self { order: Order::LeftFold, element: usize::MAX };

    /// Whether a call that needs `order` on elements of `element` bytes is within them.
    #[inline]
    pub fn allow(self, order: Order, element: usize) -> bool {
        order <= self.order && element <= self.element
    }
}

/// What an algorithm declares about itself.
#[derive(Clone, Copy, Debug)]
pub struct Info {
    /// Its name in rules and reports.
    pub name: &'static str,
    /// One sentence for the manual.
    pub summary: &'static str,
    /// The collectives that it serves.
    pub collectives: &'static [Collective],
    /// Its limits on a team of some shape, or `None` if it cannot run there.
    pub limits: fn(&Shape) -> Option<Limits>,
}

/// What a rule may tune. Zero leaves a parameter to the algorithm, and any value gives right results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parameters {
    /// How many ranks meet in one round, or how many children a tree's node has.
    pub radix: u32,
    /// How many ranks of a node share the network's work.
    pub leaders: u32,
    /// The bytes that move through a pipeline at a time.
    pub segment: usize,
    /// The largest block that counts as small, for algorithms that decide block by block.
    pub threshold: usize,
    /// How each node's ranks reach its one leader, in a barrier, bcast, reduce or allreduce across nodes.
    pub within: Within,
}

/// The stage within each node of a hierarchy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Within {
    /// Flat on small nodes, and a tree on large ones.
    #[default]
    BySize,
    /// Every rank talks to the leader.
    Flat,
    /// A tree over cache and NUMA groups. Unlike any other parameter, it lowers the plan to [`Order::Any`].
    Tree,
}

/// An algorithm with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    /// What to run.
    pub algorithm: Algorithm,
    /// How to run it.
    pub parameters: Parameters,
}

/// The result of a future that never suspends. Out of line, so that each algorithm has a frame of its own size.
#[inline(never)]
pub fn at_once<F: Future>(start: impl FnOnce() -> F) -> F::Output {
    match pin!(start()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a blocking wait was not ready"),
    }
}

macro_rules! registry {
    (sequential { $($sequential:tt)* } staged { $($staged:tt)* }) => {
        registry!(@all $($sequential)* $($staged)*);
        registry!(@sequential $($sequential)*);
    };
    (@sequential $($variant:ident => $($module:ident)::+,)*) => {
        impl Plan {
            /// Whether it waits for one thing at a time, so that each wait may block.
            #[inline]
            pub const fn is_sequential(&self) -> bool {
                matches!(self.algorithm, $(Algorithm::$variant)|*)
            }

            /// Like [`run`](Self::run), for a [sequential](Self::is_sequential) plan and a rank whose waits block.
            #[inline]
            pub fn run_blocking(&self, rank: &impl Rank, call: &Call<'_>) -> Result {
                let parameters = &self.parameters;
                match self.algorithm {
                    $(Algorithm::$variant => at_once(move || crate::$($module)::+::run(rank, call, parameters)),)*
                    _ => unreachable!("an algorithm whose stages run side by side"),
                }
            }
        }
    };
    (@all $($variant:ident => $($module:ident)::+,)*) => {
        /// A registered algorithm.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Algorithm {
            $(#[doc = concat!("See [`crate::", stringify!($($module)::+), "`].")] $variant,)*
        }

        impl Algorithm {
            /// Every algorithm, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What it declares about itself.
            pub const fn info(self) -> &'static Info {
                match self {
                    $(Self::$variant => &crate::$($module)::+::INFO,)*
                }
            }
        }

        impl Plan {
            /// Runs one rank's part of `call`, which must be within what the algorithm declares.
            pub async fn run(&self, rank: &impl Rank, call: &Call<'_>) -> Result {
                match self.algorithm {
                    $(Algorithm::$variant => crate::$($module)::+::run(rank, call, &self.parameters).await,)*
                }
            }
        }
    };
}

registry! {
    sequential {
        Alone => node::alone,
        Flat => node::flat,
        Packed => node::packed,
        Pairwise => node::pairwise,
        Pair => node::pair,
        Swap => node::swap,
        Slices => node::slices,
        Chain => node::chain,
        Tree => node::tree,
        NodeRing => node::ring,
        NodeDoubling => node::doubling,
        Funnel => node::funnel,
        Grid => node::grid,
        SingleCopy => node::single_copy,
        Fetching => node::fetching,
        Serial => node::serial,
        LinkPair => network::link_pair,
    }
    staged {
        Dissemination => network::dissemination,
        RecursiveMultiplying => network::recursive_multiplying,
        RecursiveSplitting => network::recursive_splitting,
        RecursiveDoubling => network::recursive_doubling,
        Knomial => network::knomial,
        DoubleTree => network::double_tree,
        ScatterAllgather => network::scatter_allgather,
        Ring => network::ring,
        Circulant => network::circulant,
        Hybrid => network::hybrid,
        Direct => network::direct,
        Ordered => network::ordered,
        GatheredFold => network::gathered_fold,
        LeftFold => network::left_fold,
        Sharp => network::sharp,
    }
}
