//! The RDMA wire of a build without the `verbs` feature: it cannot be opened, so there is never one.

use std::io;

use super::frame::Frame;
use super::matching::{Matching, Order};
use super::obstacle::{Obstacle, Refusal};
use super::tcp::Sockets;
use super::{DmaBuf, Identity, RAILS};
use crate::{Settings, Span};

pub const EAGER: usize = 0;

pub fn guard_against_fork() {}

pub enum Verbs {}

impl Verbs {
    pub fn open(_: &Settings) -> Result<Self, Refusal> {
        Err(Obstacle::NotBuilt.because("this tiercoll was built without the verbs feature"))
    }

    pub fn ports(&self) -> Vec<String> {
        match *self {}
    }

    pub fn takes_dmabuf(&self) -> bool {
        match *self {}
    }

    pub unsafe fn register(&mut self, _: Span, _: Option<DmaBuf>) -> io::Result<u64> {
        match *self {}
    }

    pub fn deregister(&mut self, _: Span, _: u64) {
        match *self {}
    }

    pub fn start_flush(&mut self, _: usize) -> io::Result<[u64; RAILS]> {
        match *self {}
    }

    pub fn has_flushed(&self, _: &[u64; RAILS], _: &Matching) -> io::Result<bool> {
        match *self {}
    }

    pub fn is_ready(&self, _: Identity) -> bool {
        match *self {}
    }

    pub fn reach(&mut self, _: Identity, _: &mut Sockets, _: &mut Matching) {
        match *self {}
    }

    pub fn hear(&mut self, _: Identity, _: &Frame, _: &[u8], _: &mut Sockets, _: &mut Matching) {
        match *self {}
    }

    pub fn obey(&mut self, _: Order, _: &mut Sockets, _: &mut Matching) {
        match *self {}
    }

    pub fn flush(&mut self, _: &mut Sockets, _: &mut Matching) {
        match *self {}
    }

    pub fn tick(&mut self, _: &mut Sockets, _: &mut Matching) {
        match *self {}
    }

    pub fn advance(&mut self, _: &mut Sockets, _: &mut Matching) -> bool {
        match *self {}
    }

    pub fn is_drained(&mut self, _: &Matching) -> bool {
        match *self {}
    }
}
