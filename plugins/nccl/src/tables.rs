//! The exported tables. An entry of type [`Absent`] is one that NCCL lets a plugin leave out.
#![allow(missing_docs, reason = "the entries are NCCL's, and its headers describe them")]
#![allow(non_upper_case_globals)]

use std::ffi::{c_char, c_int};

use crate::abi::*;
use crate::calls::{self, collnet, net};

pub type Absent = Option<unsafe extern "C" fn()>;

/// Where a call puts a comm, a registration or a request.
pub type Out = *mut Opaque;

macro_rules! entry {
    () => { Absent };
    ($wrapper:ident; $($parameter:ty),+) => { $wrapper<entry!($($parameter),+)> };
    ($($parameter:ty),+) => { unsafe extern "C" fn($($parameter),+) -> Code };
}

/// Declares a table from each entry's offset, parameters and function, and exports it for each version that has it.
macro_rules! table {
    ($table:ident, $size:literal, $($symbol:ident: $properties:ty),+; $entries:tt) => {
        table!(@declare $table $entries);
        $(table!(@export $table, $size, $symbol, $properties, $entries);)+
    };
    (@declare $table:ident { $($offset:literal $name:ident($($parameter:ty),*) $(in $wrapper:ident)? = $function:expr;)* }) => {
        #[repr(C)]
        pub struct $table<Properties> {
            pub name: *const c_char,
            $(pub $name: entry!($($wrapper;)? $($parameter),*),)*
        }
    };
    (@export $table:ident, $size:literal, $symbol:ident, $properties:ty,
        { $($offset:literal $name:ident($($parameter:ty),*) $(in $wrapper:ident)? = $function:expr;)* }) => {
        #[unsafe(no_mangle)]
        pub static mut $symbol: $table<$properties> = $table { name: c"tiercoll".as_ptr(), $($name: $function,)* };
        layout!($table<$properties>, $size: name 0 $(, $name $offset)*);
    };
}

table! {
    Net4, 128, ncclNetPlugin_v4: Properties4; {
        8 init(Option<Logger>) = calls::init;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = calls::properties_v4;
        32 listen(c_int, Opaque, Out) = calls::listen;
        40 connect(c_int, Opaque, Out) = net::connect_v4;
        48 accept(Opaque, Out) = net::accept_v4;
        56 register(Opaque, Opaque, c_int, c_int, Out) = net::register;
        64 deregister(Opaque, Opaque) = net::deregister;
        72 send(Opaque, Opaque, c_int, Opaque, Out) = net::send_v4;
        80 receive(Opaque, Opaque, c_int, Opaque, Out) = net::receive_v4;
        88 flush(Opaque, Opaque, c_int, Opaque, Out) = net::flush_v4;
        96 test(Opaque, *mut c_int, *mut c_int) = net::test_v4;
        104 close_send(Opaque) = net::close;
        112 close_receive(Opaque) = net::close;
        120 close_listen(Opaque) = calls::close_listen;
    }
}

table! {
    Net6, 136, ncclNetPlugin_v6: Properties6; {
        8 init(Option<Logger>) = calls::init;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = calls::properties;
        32 listen(c_int, Opaque, Out) = calls::listen;
        40 connect(c_int, Opaque, Out) = net::connect_v6;
        48 accept(Opaque, Out) = net::accept_v6;
        56 register(Opaque, Opaque, c_int, c_int, Out) = net::register;
        64 register_dmabuf(Opaque, Opaque, usize, c_int, u64, c_int, Out) = net::register_dmabuf;
        72 deregister(Opaque, Opaque) = net::deregister;
        80 send(Opaque, Opaque, c_int, c_int, Opaque, Out) = net::send;
        88 receive(Opaque, c_int, Out, *mut c_int, *mut c_int, Out, Out) = net::receive;
        96 flush(Opaque, c_int, Out, *mut c_int, Out, Out) = net::flush;
        104 test(Opaque, *mut c_int, *mut c_int) = net::test;
        112 close_send(Opaque) = net::close;
        120 close_receive(Opaque) = net::close;
        128 close_listen(Opaque) = calls::close_listen;
    }
}

table! {
    Net8, 152, ncclNetPlugin_v8: Properties8; {
        8 init(Option<Logger>) = calls::init;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = calls::properties;
        32 listen(c_int, Opaque, Out) = calls::listen;
        40 connect(c_int, Opaque, Out, Out) = net::connect_v8;
        48 accept(Opaque, Out, Out) = net::accept_v8;
        56 register(Opaque, Opaque, usize, c_int, Out) = net::register;
        64 register_dmabuf(Opaque, Opaque, usize, c_int, u64, c_int, Out) = net::register_dmabuf;
        72 deregister(Opaque, Opaque) = net::deregister;
        80 send(Opaque, Opaque, c_int, c_int, Opaque, Out) = net::send;
        88 receive(Opaque, c_int, Out, *mut c_int, *mut c_int, Out, Out) = net::receive;
        96 flush(Opaque, c_int, Out, *mut c_int, Out, Out) = net::flush;
        104 test(Opaque, *mut c_int, *mut c_int) = net::test;
        112 close_send(Opaque) = net::close;
        120 close_receive(Opaque) = net::close;
        128 close_listen(Opaque) = calls::close_listen;
        136 device_registration() = None;
        144 receive_consumed() = None;
    }
}

table! {
    Net11, 176, ncclNetPlugin_v11: Properties11, ncclNetPlugin_v12: Properties12; {
        8 init(Out, u64, *const c_int, Option<Logger>, Opaque) = net::init_v11;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = calls::properties;
        32 listen(Opaque, c_int, Opaque, Out) = calls::listen_v11;
        40 connect(Opaque, c_int, Opaque, Out, Out) = net::connect_v11;
        48 accept(Opaque, Out, Out) = net::accept_v8;
        56 register(Opaque, Opaque, usize, c_int, Out) = net::register;
        64 register_dmabuf(Opaque, Opaque, usize, c_int, u64, c_int, Out) = net::register_dmabuf;
        72 deregister(Opaque, Opaque) = net::deregister;
        80 send(Opaque, Opaque, usize, c_int, Opaque, Opaque, Out) = net::send_v11;
        88 receive(Opaque, c_int, Out, *mut usize, *mut c_int, Out, Out, Out) = net::receive_v11;
        96 flush(Opaque, c_int, Out, *mut c_int, Out, Out) = net::flush;
        104 test(Opaque, *mut c_int, *mut c_int) = net::test;
        112 close_send(Opaque) = net::close;
        120 close_receive(Opaque) = net::close;
        128 close_listen(Opaque) = calls::close_listen;
        136 device_registration() = None;
        144 receive_consumed() = None;
        152 merge_devices() = None;
        160 finalize(Opaque) = calls::finalize;
        168 set_attributes() = None;
    }
}

table! {
    CollNet4, 112, ncclCollNetPlugin_v4: Properties4; {
        8 init(Option<Logger>) = collnet::init;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = collnet::properties;
        32 listen(c_int, Opaque, Out) = calls::listen;
        40 connect(Out, c_int, c_int, Opaque, Out) = collnet::connect;
        48 supports(c_int, c_int, *mut c_int) = collnet::supports;
        56 register(Opaque, Opaque, c_int, c_int, Out) = collnet::register;
        64 deregister(Opaque, Opaque) = collnet::deregister;
        72 allreduce(Opaque, Opaque, Opaque, c_int, c_int, c_int, Opaque, Opaque, Out) = collnet::allreduce;
        80 flush(Opaque, Opaque, c_int, Opaque, Out) = collnet::flush;
        88 test(Opaque, *mut c_int, *mut c_int) = collnet::test_v4;
        96 close(Opaque) = collnet::close;
        104 close_listen(Opaque) = calls::close_listen;
    }
}

table! {
    CollNet6, 120, ncclCollNetPlugin_v6: Properties6; {
        8 init(Option<Logger>) = collnet::init;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = collnet::properties;
        32 listen(c_int, Opaque, Out) = calls::listen;
        40 connect(Out, c_int, c_int, Opaque, Out) = collnet::connect;
        48 supports(c_int, c_int, *mut c_int) = collnet::supports;
        56 register(Opaque, Opaque, c_int, c_int, Out) = collnet::register;
        64 register_dmabuf() = None;
        72 deregister(Opaque, Opaque) = collnet::deregister;
        80 allreduce(Opaque, Opaque, Opaque, c_int, c_int, c_int, Opaque, Opaque, Out) = collnet::allreduce;
        88 flush(Opaque, Opaque, c_int, Opaque, Out) = collnet::flush;
        96 test(Opaque, *mut c_int, *mut c_int) = collnet::test;
        104 close(Opaque) = collnet::close;
        112 close_listen(Opaque) = calls::close_listen;
    }
}

table! {
    CollNet8, 136, ncclCollNetPlugin_v8: Properties8; {
        8 init(Option<Logger>) = collnet::init_v8;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = collnet::properties;
        32 listen(c_int, Opaque, Out) = calls::listen;
        40 connect(Out, c_int, c_int, Opaque, Out) = collnet::connect;
        48 supports(c_int, c_int, *mut c_int) = collnet::supports;
        56 register(Opaque, Opaque, usize, c_int, Out) = collnet::register;
        64 register_dmabuf() = None;
        72 deregister(Opaque, Opaque) = collnet::deregister;
        80 allreduce(Opaque, Opaque, Opaque, c_int, c_int, c_int, Opaque, Opaque, Out) = collnet::allreduce;
        88 allgather(Opaque, Opaque, c_int, *const Part<u32>, usize, usize, usize, Opaque, Out) in Option = Some(collnet::allgather);
        96 reduce_scatter(Opaque, c_int, *const Part<u32>, Opaque, usize, usize, usize, c_int, c_int, Opaque, Out) in Option = Some(collnet::reduce_scatter);
        104 flush(Opaque, Opaque, c_int, Opaque, Out) = collnet::flush;
        112 test(Opaque, *mut c_int, *mut c_int) = collnet::test;
        120 close(Opaque) = collnet::close;
        128 close_listen(Opaque) = calls::close_listen;
    }
}

table! {
    CollNet11, 152, ncclCollNetPlugin_v11: Properties11, ncclCollNetPlugin_v12: Properties12; {
        8 init(Out, u64, Option<Logger>) = collnet::init_v11;
        16 devices(*mut c_int) = calls::devices;
        24 properties(c_int, *mut Properties) = collnet::properties;
        32 listen(Opaque, c_int, Opaque, Out) = calls::listen_v11;
        40 connect(Out, c_int, c_int, Opaque, Out) = collnet::connect;
        48 supports(c_int, c_int, *mut c_int) = collnet::supports;
        56 register(Opaque, Opaque, usize, c_int, Out) = collnet::register;
        64 register_dmabuf() = None;
        72 deregister(Opaque, Opaque) = collnet::deregister;
        80 allreduce(Opaque, Opaque, Opaque, usize, c_int, c_int, Opaque, Opaque, Out) = collnet::allreduce;
        88 allgather(Opaque, Opaque, c_int, *const Part<usize>, usize, usize, usize, Opaque, Out) in Option = Some(collnet::allgather);
        96 reduce_scatter(Opaque, c_int, *const Part<usize>, Opaque, usize, usize, usize, c_int, c_int, Opaque, Out) in Option = Some(collnet::reduce_scatter);
        104 flush(Opaque, Opaque, c_int, Opaque, Out) = collnet::flush;
        112 test(Opaque, *mut c_int, *mut c_int) = collnet::test;
        120 close(Opaque) = collnet::close;
        128 close_listen(Opaque) = calls::close_listen;
        136 merge_devices() = None;
        144 finalize(Opaque) = calls::finalize;
    }
}
