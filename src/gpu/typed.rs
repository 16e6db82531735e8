//! Device memory for a front end whose host packs and unpacks typed buffers with the processor.

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};

use super::device::{Device, Stream};
use super::driver::Driver;
use super::library::invoke;
use crate::{Result, Span};

/// The largest distance between rows that every device can copy.
const PITCH: usize = i32::MAX as usize;

/// A range within one allocation on a device, of which a datatype covers some bytes.
pub struct DeviceRange {
    span: Span,
    stream: Stream,
}

impl DeviceRange {
    /// `None` unless `span` lies within one allocation on a device.
    #[inline]
    pub fn find(span: Span) -> Result<Option<Self>> {
        let Some(driver) = Driver::known() else { return Ok(None) };
        let attributes = driver.attributes(span.address());
        let end = |span: Span| span.address() + span.len();
        if !attributes.is_device() || end(span) > end(attributes.allocation()) {
            return Ok(None);
        }
        Ok(Some(Self { span, stream: Device::of(driver, span.address())?.stream()? }))
    }

    /// Has `read` look at a copy of the range, whose address it is given.
    ///
    /// # Safety
    /// The range is still allocated.
    pub unsafe fn read(&self, read: impl FnOnce(usize) -> Result) -> Result {
        let copy = self.stream.device.pin(self.span.len())?;
        // SAFETY: both last until the wait has ended.
        unsafe { self.stream.copy([(Span::new(copy.address(), self.span.len()), self.span)]) }?;
        self.stream.wait()?;
        read(copy.address())
    }

    /// Writes the bytes that `write` sets in a copy of the range, and no others: the gaps may be another call's.
    /// It is called twice, on different backgrounds, and the bytes that come out equal are its own.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    pub unsafe fn write(&self, write: impl Fn(usize) -> Result) -> Result {
        let (device, len) = (&self.stream.device, self.span.len());
        let copies = [device.pin(len)?, device.pin(len)?];
        for (copy, background) in copies.iter().zip([0, 0xff]) {
            // SAFETY: the block has that many bytes.
            unsafe { (copy.address() as *mut u8).write_bytes(background, len) };
            write(copy.address())?;
        }
        // SAFETY: both are initialised, and no longer written.
        let [first, second] =
            copies.each_ref().map(|it| unsafe { std::slice::from_raw_parts(it.address() as _, len) });
        let store = |rows: Rows| {
            let pitch = rows.pitch.max(rows.width);
            if rows.count == 1 {
                let from = Span::new(copies[0].address() + rows.start, rows.width);
                // SAFETY: the row lies within both, which last until the wait has ended.
                return unsafe { self.stream.copy([(self.span.part(rows.start, rows.width), from)]) };
            }
            let copy = CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
                srcHost: (copies[0].address() + rows.start) as _,
                srcDevice: 0,
                srcArray: std::ptr::null_mut(),
                srcPitch: pitch,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                dstHost: std::ptr::null_mut(),
                dstDevice: (self.span.address() + rows.start) as _,
                dstArray: std::ptr::null_mut(),
                dstPitch: pitch,
                WidthInBytes: rows.width,
                Height: rows.count,
            };
            // SAFETY: as above.
            device
                .within(|| unsafe { invoke!(device.driver, cuMemcpy2DAsync_v2(&copy, self.stream.handle())) })
        };
        let outcome = equal_rows(first, second).into_iter().try_for_each(store);
        self.stream.wait().and(outcome)
    }
}

/// Runs of one width at one distance from each other.
#[derive(Debug, PartialEq)]
struct Rows {
    start: usize,
    width: usize,
    pitch: usize,
    count: usize,
}

/// Where the two are equal.
fn equal_rows(first: &[u8], second: &[u8]) -> Vec<Rows> {
    let run = |from: usize, equal: bool| {
        first[from..].iter().zip(&second[from..]).take_while(|(a, b)| (a == b) == equal).count()
    };
    let (mut all, mut start) = (Vec::<Rows>::new(), run(0, false));
    while start < first.len() {
        let width = run(start, true);
        match all.last_mut().filter(|rows| rows.width == width) {
            Some(rows) if rows.count == 1 && start - rows.start <= PITCH => {
                (rows.pitch, rows.count) = (start - rows.start, 2)
            }
            Some(rows) if start == rows.start + rows.count * rows.pitch => rows.count += 1,
            _ => all.push(Rows { start, width, pitch: 0, count: 1 }),
        }
        start += width + run(start + width, false);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strided_type_takes_one_copy() {
        let rows = |start, width, pitch, count| Rows { start, width, pitch, count };
        let found = equal_rows(b".aa..aa..aa...aa.b", b"-aa--aa--aa---aa-b");
        assert_eq!(found, [rows(1, 2, 4, 3), rows(14, 2, 0, 1), rows(17, 1, 0, 1)]);
    }
}
