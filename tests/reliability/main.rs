//! Jobs of processes that lose a rank or run out of something. No launcher ends the survivors for them.

mod exhausted;
mod killed;
mod ranks;
