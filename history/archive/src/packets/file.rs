//! Blocks as the row groups of a Parquet file, whose footer has the format's version and their summaries.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use hopscope_model::{FlowKey, LossUnknown, Packet};
use parquet::basic::{Compression, Encoding};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::block::{ABSENT, BLOCK_ROWS, Block, COLUMNS_BEFORE_FLOW, Summary, known};

const FORMAT: &str = "1";
const FORMAT_KEY: &str = "hopscope.format";
const SUMMARIES_KEY: &str = "hopscope.row_groups";
/// Absent from older files.
const CHECKSUMS_KEY: &str = "hopscope.checksums";

/// The times are UTC. Marked as such, DuckDB would round them to microseconds.
const SCHEMA: &str = "message packet {
    required int64 time (TIMESTAMP(NANOS, false));
    optional int64 delay;
    optional int64 inter_arrival;
    optional int64 lost;
    optional boolean reordered;
    optional int64 delay_variation;
    required boolean delay_is_relative;
    optional int64 residence;
    optional int64 sequence;
    required int64 length;
    required int64 received (TIMESTAMP(NANOS, false));
    optional int64 source_clock;
    optional int64 sink_clock;
    required binary src_ip (STRING);
    required binary dst_ip (STRING);
    required int64 protocol;
    required int64 src_port;
    required int64 dst_port;
    optional int64 vlan;
    optional int64 vni;
    optional int64 qp;
    optional boolean retransmitted;
    optional binary loss_unknown (STRING);
}";
const FLOW_COLUMNS: usize = 8;

/// Where a row group's bytes end, and the CRC-32 of those since the last one's end.
type Checksum = (u64, u32);

/// Parquet's encodings would turn most damage into wrong numbers.
struct Summing<W>(W, crc32fast::Hasher);

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

pub fn write<'a>(
    out: impl Write + Send,
    blocks: impl Iterator<Item = (&'a Block, &'a Summary)>,
) -> Result<()> {
    let schema = Arc::new(parse_message_type(SCHEMA)?);
    let mut properties = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_1_0)
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_write_batch_size(BLOCK_ROWS)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled("time".into(), EnabledStatistics::Chunk);
    for field in schema.get_fields() {
        properties = match field.get_physical_type() {
            parquet::basic::Type::INT64 => {
                properties.set_column_encoding(field.name().into(), Encoding::DELTA_BINARY_PACKED)
            }
            parquet::basic::Type::BYTE_ARRAY => {
                properties.set_column_dictionary_enabled(field.name().into(), true)
            }
            _ => properties,
        };
    }
    let mut file =
        SerializedFileWriter::new(Summing(out, Default::default()), schema, Arc::new(properties.build()))?;
    let (mut summaries, mut checksums) = (Vec::new(), Vec::<Checksum>::new());
    for (block, summary) in blocks {
        let mut group = file.next_row_group()?;
        let (before, behind) = block.columns.split_at(COLUMNS_BEFORE_FLOW);
        before.iter().try_for_each(|values| write_numbers(&mut group, values))?;
        write_flow(&mut group, &block.flow, block.rows())?;
        behind.iter().try_for_each(|values| write_numbers(&mut group, values))?;
        group.close()?;
        summaries.push(summary);
        file.flush()?;
        checksums.push((file.bytes_written() as u64, std::mem::take(&mut file.inner_mut().1).finalize()));
    }
    for (key, value) in [
        (FORMAT_KEY, FORMAT.to_owned()),
        (SUMMARIES_KEY, serde_json::to_string(&summaries).map_err(external)?),
        (CHECKSUMS_KEY, serde_json::to_string(&checksums).map_err(external)?),
    ] {
        file.append_key_value_metadata(KeyValue::new(key.to_owned(), value));
    }
    file.close().map(drop)
}

fn external(error: serde_json::Error) -> ParquetError {
    ParquetError::External(error.into())
}

fn mismatch() -> ParquetError {
    ParquetError::General("its columns are not those of a packet file".to_owned())
}

fn write_numbers(group: &mut SerializedRowGroupWriter<'_, impl Write + Send>, values: &[i64]) -> Result<()> {
    let mut column = group.next_column()?.ok_or_else(mismatch)?;
    let levels: Vec<i16> = values.iter().map(|value| (*value != ABSENT).into()).collect();
    match column.untyped() {
        ColumnWriter::Int64ColumnWriter(writer) if !values.contains(&ABSENT) => {
            writer.write_batch(values, Some(&levels), None)
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&known(values).collect::<Vec<_>>(), Some(&levels), None)
        }
        ColumnWriter::BoolColumnWriter(writer) => {
            writer.write_batch(&known(values).map(|flag| flag == 1).collect::<Vec<_>>(), Some(&levels), None)
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            let names = LossUnknown::ALL.map(|cause| ByteArray::from(cause.name()));
            writer.write_batch(
                &known(values).map(|at| names[at as usize].clone()).collect::<Vec<_>>(),
                Some(&levels),
                None,
            )
        }
        _ => Err(mismatch()),
    }?;
    column.close()
}

fn write_flow(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    flow: &FlowKey,
    rows: usize,
) -> Result<()> {
    for address in [flow.src_ip(), flow.dst_ip()] {
        let mut column = group.next_column()?.ok_or_else(mismatch)?;
        let ColumnWriter::ByteArrayColumnWriter(writer) = column.untyped() else { return Err(mismatch()) };
        // A copy of a value costs two atomic operations, so a few are written many times.
        let copies = vec![ByteArray::from(address.to_string().as_str()); rows.min(512)];
        for done in (0..rows).step_by(512) {
            writer.write_batch(&copies[..copies.len().min(rows - done)], None, None)?;
        }
        column.close()?;
    }
    let optional = [flow.vlan().map(u32::from), flow.vni(), flow.qp()].map(|it| it.map_or(ABSENT, i64::from));
    let transport = [flow.protocol().into(), flow.src_port().into(), flow.dst_port().into()];
    transport.into_iter().chain(optional).try_for_each(|value| write_numbers(group, &vec![value; rows]))
}

/// A file of these packets, flow by flow.
pub fn parquet_of(packets: &[Packet]) -> Result<Vec<u8>, String> {
    let (mut blocks, mut open, mut bytes) = (Vec::new(), HashMap::new(), Vec::new());
    for packet in packets {
        let at = open.entry(packet.flow).or_insert(usize::MAX);
        if blocks.get(*at).is_none_or(|block: &Block| block.rows() == BLOCK_ROWS) {
            *at = blocks.len();
            blocks.push(Block::new(packet.flow));
        }
        blocks[*at].push(packet);
    }
    let summaries: Vec<_> = blocks.iter().map(Block::summary).collect();
    write(&mut bytes, blocks.iter().zip(&summaries)).map_err(|error| error.to_string())?;
    Ok(bytes)
}

pub struct Reader {
    parquet: SerializedFileReader<File>,
    file: File,
    checksums: Vec<Checksum>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path)?)
    }

    pub fn new(file: File) -> Result<Self> {
        let parquet = SerializedFileReader::new(file.try_clone()?)?;
        // The library panics at such a column.
        let mut columns = parquet.metadata().row_groups().iter().flat_map(|group| group.columns());
        if columns.any(|it| {
            it.data_page_offset().min(it.dictionary_page_offset().unwrap_or(0)).min(it.compressed_size()) < 0
        }) {
            return Err(ParquetError::General("a column has a negative offset or size".to_owned()));
        }
        let mut reader = Self { parquet, file, checksums: Vec::new() };
        reader.checksums =
            serde_json::from_str(reader.value(CHECKSUMS_KEY).unwrap_or("[]")).map_err(external)?;
        Ok(reader)
    }

    fn value(&self, key: &str) -> Option<&str> {
        let pairs = self.parquet.metadata().file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
    }

    fn verify(&self, group: usize) -> Result<()> {
        let Some(&(end, expected)) = self.checksums.get(group) else { return Ok(()) };
        let start = group.checked_sub(1).map_or(0, |before| self.checksums[before].0);
        let (mut sum, mut buffer) = (crc32fast::Hasher::new(), [0; 1 << 16]);
        for at in (start..end).step_by(buffer.len()) {
            let part = &mut buffer[..(end - at).min(1 << 16) as usize];
            self.file.read_exact_at(part, at)?;
            sum.update(part);
        }
        let damaged = || ParquetError::General(format!("row group {group} fails its checksum"));
        (sum.finalize() == expected).then_some(()).ok_or_else(damaged)
    }

    pub fn summaries(&self) -> Result<Vec<Summary>, String> {
        match self.value(FORMAT_KEY) {
            Some(FORMAT) => serde_json::from_str(self.value(SUMMARIES_KEY).unwrap_or_default())
                .map_err(|it| it.to_string()),
            Some(format) => Err(format!("it has format {format:?}, and this hopscope reads {FORMAT}")),
            None => Err("hopscope did not write it".to_owned()),
        }
    }

    /// Of the columns before the flow's, it reads the first `columns` and leaves the others empty.
    pub fn block(&self, group: usize, summary: &Summary, columns: usize) -> Result<Block> {
        if group >= self.parquet.num_row_groups() {
            return Err(mismatch());
        }
        self.verify(group)?;
        let (group, mut block, rows) =
            (self.parquet.get_row_group(group)?, Block::new(summary.flow), summary.rows as usize);
        if group.num_columns() < COLUMNS_BEFORE_FLOW || rows > BLOCK_ROWS {
            return Err(mismatch());
        }
        let cause =
            |name: ByteArray| LossUnknown::ALL.into_iter().find(|it| it.name().as_bytes() == name.data());
        for (at, values) in block
            .columns
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| !(columns..COLUMNS_BEFORE_FLOW).contains(at))
        {
            let at = if at < COLUMNS_BEFORE_FLOW { at } else { at + FLOW_COLUMNS };
            *values = match (at < group.num_columns()).then(|| group.get_column_reader(at)).transpose()? {
                None => Ok(vec![ABSENT; rows]),
                Some(ColumnReader::Int64ColumnReader(reader)) => read_numbers(reader, rows, i64::from),
                Some(ColumnReader::BoolColumnReader(reader)) => read_numbers(reader, rows, i64::from),
                Some(ColumnReader::ByteArrayColumnReader(reader)) => {
                    read_numbers(reader, rows, |name| cause(name).map_or(ABSENT, |cause| cause as i64))
                }
                _ => Err(mismatch()),
            }?;
        }
        Ok(block)
    }
}

fn read_numbers<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    rows: usize,
    number: impl Fn(T::T) -> i64,
) -> Result<Vec<i64>> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (read, ..) = reader.read_records(rows, Some(&mut levels), None, &mut values)?;
    let mut values = values.into_iter().map(number);
    match read == rows {
        true if values.len() == rows => Ok(values.collect()),
        true => Ok(levels
            .iter()
            .map(|level| if *level == 0 { ABSENT } else { values.next().unwrap_or(ABSENT) })
            .collect()),
        false => Err(mismatch()),
    }
}
