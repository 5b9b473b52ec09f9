//! A parsed module: its kernels, variables and functions.

use crate::exec::window;
use crate::ir::Function;
use crate::limit;
use crate::{ParseError, syntax};
use std::collections::HashSet;
use std::fmt;

/// The directives that open a PTX file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The PTX version, major and minor.
    pub version: (u32, u32),
    /// The compute capability that it was written for, times ten: 90 for `sm_90a`.
    pub sm: u32,
    /// `a` for code tied to this architecture, `f` for code tied to its family.
    pub suffix: Option<char>,
}

/// Checked and decoded PTX. It never changes, and any number of launches can share it.
#[derive(Default)]
pub struct Module {
    pub(crate) header: Header,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) functions: Vec<Function>,
    pub(crate) symbols: Vec<Definition>,
    pub(crate) textures: Vec<String>,
    pub(crate) surfaces: Vec<String>,
    pub(crate) unresolved: Vec<String>,
    pub(crate) uses_reserved_shared: bool,
    pub(crate) shared_names: std::collections::HashMap<SymbolId, String>,
    /// One for each linked source.
    pub(crate) lines: Vec<crate::source::SourceLines>,
    kernel_names: Index,
    variable_names: Index,
}

/// The place of each name in a list, built on first use.
#[derive(Default)]
struct Index(std::sync::OnceLock<std::collections::HashMap<String, usize>>);

impl Index {
    fn find<T>(&self, list: &[T], name_of: fn(&T) -> &str, name: &str) -> Option<usize> {
        // Linked sources may repeat a private name, and then the first counts.
        let places = list.iter().enumerate().rev();
        let build = || {
            places
                .map(|(at, item)| (name_of(item).into(), at))
                .collect()
        };
        self.0.get_or_init(build).get(name).copied()
    }
}

/// An index into [`Module::symbols`].
pub(crate) type SymbolId = u32;

/// What a module-level name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Definition {
    Missing,
    Variable(usize),
    Shared { size: u32, align: u32 },
    DynamicShared { align: u32 },
    Function(usize),
    Alias(SymbolId),
    Builtin(Builtin),
    Texture(usize),
    Surface(usize),
}

/// The functions that the driver provides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Printf,
    Malloc,
    AlignedMalloc,
    Free,
    AssertFail,
    SetConditional,
}

impl Module {
    /// The most bytes of text in a module.
    pub const MOST_TEXT: usize = limit::TEXT.most as usize;

    /// Parses one PTX file, up to its first NUL if it has one.
    ///
    /// Symbols that nothing defines are allowed, and listed by [`unresolved`](Self::unresolved).
    /// So are instructions that the executor lacks: they fail the launch that reaches them.
    /// Whether the version and target suit a device is for the caller to judge.
    pub fn parse(source: &[u8]) -> Result<Module, ParseError> {
        Module::link(&[source])
    }

    /// Parses several PTX files as one module, with the highest version and target among them.
    /// Defining a visible name twice is an error, unless it is `.weak` or `.common`.
    pub fn link(sources: &[&[u8]]) -> Result<Module, ParseError> {
        syntax::link(sources, false)
    }

    /// Like [`link`](Self::link), and keeps a listing of the instructions for an
    /// [`Inspector`](crate::Inspector).
    pub fn link_listed(sources: &[&[u8]]) -> Result<Module, ParseError> {
        syntax::link(sources, true)
    }

    /// The names that are used but not defined. Those behind `printf`, `assert` and the device's
    /// heap are built in.
    pub fn unresolved(&self) -> &[String] {
        &self.unresolved
    }

    /// The PTX version, major and minor.
    pub fn version(&self) -> (u32, u32) {
        self.header.version
    }

    /// The compute capability that it was written for, times ten.
    pub fn sm(&self) -> u32 {
        self.header.sm
    }

    /// The entry points, in the order of their definitions.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// Gives kernels, by name, the registers and the bytes of local memory of their machine code.
    pub fn set_resources<'a>(
        &mut self,
        resources: impl Iterator<Item = (&'a str, Option<u32>, Option<u32>)>,
    ) {
        let resources = resources.map(|(name, registers, local)| (name, (registers, local)));
        let resources = std::collections::HashMap::<_, _>::from_iter(resources);
        for kernel in &mut self.kernels {
            if let Some(&(registers, local)) = resources.get(kernel.name.as_str()) {
                kernel.known_registers = registers.filter(|count| (1..=255).contains(count));
                kernel.local_bytes = local.map_or(kernel.local_bytes, |bytes| bytes as usize);
            }
        }
    }

    /// The index of the kernel with this name.
    pub fn find_kernel(&self, name: &str) -> Option<usize> {
        self.kernel_names.find(&self.kernels, Kernel::name, name)
    }

    /// The index of the variable with this name.
    pub fn find_variable(&self, name: &str) -> Option<usize> {
        self.variable_names
            .find(&self.variables, Variable::name, name)
    }

    /// The fewest barriers that a block of this kernel takes: those that its own body numbers.
    pub fn barriers(&self, kernel: usize) -> u32 {
        self.functions[self.kernels[kernel].function].barriers
    }

    /// The fewest hardware registers that ptxas could give a kernel, if nothing makes it spill.
    pub fn least_registers(&self, kernel: usize) -> u32 {
        // The stack pointer, and two that hardware keeps.
        self.functions[self.kernels[kernel].function]
            .pressure()
            .least
            + 3
    }

    /// About as many as it does give. The numbers are fitted to ptxas 13.0, for `sm_90`.
    pub fn likely_registers(&self, kernel: usize) -> u32 {
        let kernel = &self.kernels[kernel];
        let values = *(kernel.likely_values).get_or_init(|| self.most_values(kernel.function));
        // Up to 32 cost no occupancy, so ptxas spends those freely on loading ahead.
        (values + 6).max((11 + 2 * values).min(32))
    }

    /// The most that a function, or one that it can call by name, holds at once.
    fn most_values(&self, first: usize) -> u32 {
        let (mut pending, mut seen, mut most) = (vec![first], HashSet::from([first]), 0);
        while let Some(function) = pending.pop().map(|index| &self.functions[index]) {
            most = most.max(function.pressure().likely);
            for symbol in function.symbols() {
                if let Definition::Function(callee) = self.symbols[symbol as usize]
                    && !self.functions[callee].is_kernel
                    && seen.insert(callee)
                {
                    pending.push(callee);
                }
            }
        }
        most
    }

    /// Applies the options that it is compiled with. Unless they override, a kernel's own come first.
    pub fn apply(&mut self, options: Options) {
        for kernel in &mut self.kernels {
            let (own, given) = (kernel.bounds, options.bounds);
            let is_sized = kernel.planned_threads().is_some();
            let (first, second) = if options.overrides {
                (given, own)
            } else {
                (own, given)
            };
            let yields = !options.overrides && is_sized;
            kernel.bounds = Bounds {
                registers: first.registers.or(second.registers.filter(|_| !yields)),
                max_threads: first.max_threads.or(second.max_threads.filter(|_| !yields)),
                usual_threads: given.usual_threads,
                blocks: first.blocks.or(second.blocks),
            };
        }
    }

    /// The `.global` and `.const` variables, each of which needs device memory.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// Writes a variable's initialiser into its `zeroed` bytes. `addresses[i]` is the device
    /// address of variable `i`.
    pub fn initialise(&self, variable: usize, addresses: &[u64], zeroed: &mut [u8]) {
        let Some(variable) = self.variables.get(variable) else {
            return;
        };
        let mut write = |offset: usize, bytes: &[u8]| {
            zeroed
                .iter_mut()
                .skip(offset)
                .zip(bytes)
                .for_each(|(to, from)| *to = *from);
        };
        for (offset, bytes) in &variable.contents.runs {
            write(*offset, bytes);
        }
        for pointer in &variable.contents.pointers {
            let base = match self.symbols[pointer.symbol as usize] {
                Definition::Variable(index) => addresses.get(index).copied().unwrap_or(0),
                Definition::Missing => 0,
                _ => window::function(pointer.symbol),
            };
            let address = base.wrapping_add(pointer.addend) >> pointer.shift;
            write(pointer.offset, &address.to_le_bytes()[..pointer.size]);
        }
    }

    /// The names of the `.texref` variables.
    pub fn texture_references(&self) -> &[String] {
        &self.textures
    }

    /// The names of the `.surfref` variables.
    pub fn surface_references(&self) -> &[String] {
        &self.surfaces
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernels: Vec<_> = self.kernels.iter().map(Kernel::name).collect();
        f.debug_struct("Module")
            .field("header", &self.header)
            .field("kernels", &kernels)
            .finish_non_exhaustive()
    }
}

/// An entry point.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) function: usize,
    pub(crate) params: Vec<Param>,
    /// The offset of each static shared variable that it can reach, sorted by symbol.
    pub(crate) shared: Vec<(SymbolId, u32)>,
    pub(crate) shared_bytes: usize,
    pub(crate) local_bytes: usize,
    pub(crate) likely_values: std::sync::OnceLock<u32>,
    pub(crate) known_registers: Option<u32>,
    /// Whether it, or a function that it can call, may set a flag.
    pub(crate) may_signal: bool,
    pub(crate) bounds: Bounds,
    pub(crate) required_block: Option<[u32; 3]>,
    pub(crate) required_cluster: Option<[u32; 3]>,
    pub(crate) most_cluster_blocks: Option<u32>,
    pub(crate) needs_clusters: bool,
    pub(crate) counts_clusters: bool,
}

/// What the compiler is told of a kernel's launches, which limits its registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The most registers, as `.maxnreg` gives them.
    pub registers: Option<u32>,
    /// The most threads in a block, as `.maxntid` gives them.
    pub max_threads: Option<u32>,
    /// A size of block that must be possible, and may be passed.
    pub usual_threads: Option<u32>,
    /// The fewest blocks on a multiprocessor, as `.minnctapersm` gives them.
    pub blocks: Option<u32>,
}

/// The options of a compilation that change what its kernels can be launched with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// For every kernel.
    pub bounds: Bounds,
    /// Whether they come before a kernel's own directives.
    pub overrides: bool,
}

/// Where one argument lies among a kernel's arguments, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    /// Its distance from the first argument.
    pub offset: usize,
    /// Its size.
    pub size: usize,
    /// Its alignment.
    pub align: usize,
    /// Its type, as far as the PTX says.
    pub kind: ParamKind,
}

/// What a kernel declares a parameter to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// Untyped bits, an array or a vector.
    Bits,
    /// A signed or unsigned integer, which pointers are too.
    Integer,
    /// A floating-point number.
    Float,
}

impl Kernel {
    /// Its name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its parameters, in order.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// Where its last parameter ends.
    pub fn param_bytes(&self) -> usize {
        self.params
            .last()
            .map_or(0, |param| param.offset + param.size)
    }

    /// The static shared memory of a block, that of called functions included.
    pub fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    /// The `.local` memory that it declares for each thread.
    pub fn local_bytes(&self) -> usize {
        self.local_bytes
    }

    /// What limits its registers.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// The size of block that it is compiled for, if any.
    pub fn planned_threads(&self) -> Option<u32> {
        let volume = |block: [u32; 3]| block.into_iter().fold(1, u32::saturating_mul);
        let required = self.required_block.map(volume);
        required
            .or(self.bounds.max_threads)
            .or(self.bounds.usual_threads)
    }

    /// The registers of its machine code, if it came with any.
    pub fn known_registers(&self) -> Option<u32> {
        self.known_registers
    }

    /// The most threads in a block, from `.maxntid`.
    pub fn max_threads(&self) -> Option<u32> {
        self.bounds.max_threads
    }

    /// The only block size allowed, from `.reqntid`.
    pub fn required_block(&self) -> Option<[u32; 3]> {
        self.required_block
    }

    /// The only cluster size allowed, from `.reqnctapercluster`.
    pub fn required_cluster(&self) -> Option<[u32; 3]> {
        self.required_cluster
    }

    /// The most blocks in a cluster, from `.maxclusterrank`.
    pub fn most_cluster_blocks(&self) -> Option<u32> {
        self.most_cluster_blocks
    }

    /// Whether a launch must have a size for its clusters, from `.explicitcluster`.
    pub fn needs_clusters(&self) -> bool {
        self.needs_clusters
    }

    /// Whether the host gives its grid in clusters, from `.blocksareclusters`.
    pub fn counts_clusters(&self) -> bool {
        self.counts_clusters
    }
}

/// A `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Variable {
    pub(crate) name: String,
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) is_const: bool,
    pub(crate) is_managed: bool,
    pub(crate) contents: Contents,
}

/// An initialiser. What it does not cover is zero.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    /// Bytes, each run with its offset.
    pub runs: Vec<(usize, Vec<u8>)>,
    pub pointers: Vec<Pointer>,
}

/// Part of an initialiser that holds `size` bytes of `(symbol + addend) >> shift`.
#[derive(Clone, Debug)]
pub(crate) struct Pointer {
    pub offset: usize,
    pub size: usize,
    pub symbol: SymbolId,
    pub addend: u64,
    pub shift: u32,
}

impl Variable {
    /// Its name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size in bytes. The text alone decides it, so it may exceed any device's memory.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Its alignment in bytes.
    pub fn align(&self) -> usize {
        self.align
    }

    /// Whether it is in the `.const` space.
    pub fn is_const(&self) -> bool {
        self.is_const
    }

    /// Whether it has the `.managed` attribute.
    pub fn is_managed(&self) -> bool {
        self.is_managed
    }
}
