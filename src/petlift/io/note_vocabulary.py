"""The words of the notes that petlift stores in sidecars, as `PetliftRules` and `PetliftDoubts`.

A sidecar is editable text and can name a patient, so a stored note is passed on only if all its words are listed here.
Never remove a word: the sidecars of earlier releases must stay readable.
"""

NOTE_WORDS = frozenset(
    """
    a acquisitiontime across active activity actualframeduration admin after al alike all an and another anterior are as
    assumed at attenuation be bed between body both bq br bsa but bw by c calibration cannot carney checked cm co
    conflicting corrected correctedimage correction could counts cropped crystal crystals cu curve curves cut date day
    decay decaycorrection decaycorrectiondatetime decaycorrectionfactor decayed decayfactor degrees delayed derived
    different disagree disagrees dose duration durations e efficient end equally equals et every evidence f factor false
    far file finite first for frame frameduration framereferencetime frames frametimesstart from g ga ge give given
    gives got grams grid h had half has head header height hold i ibw if image imagedecaycorrected
    imagedecaycorrectiontime imply in inf injected injectedradioactivityunits injection injectionstart input
    interpolated is it its kg kilograms know kv kvp lbm lbmjames lbmjanma leaves life live lives m make makes malformed
    map matrix mbq middle min missing ml mm mn moved must n na nan nearest needs new no none normalisation not number o
    of offset on one or order otherwise out outside over overlap own pair pairs participants pass patient philips
    placeholder position private radiopharmaceuticalstartdatetime radiopharmaceuticalstarttime randoms range rb
    realigned recorded records reference repeats rescaled right rotation row s says sc scaled scan scanned scanner
    scanstart scatter series seriestime sessions sex siemens single slices smoothed so start stated static stored such
    superior supine suv suvbw suvtype taken that the their there this time times to tracer tsv tube two type uncorrected
    under unit units unknown up uptake usable used values voltage voxel voxels was weight were when which with within
    without x y you zero zr
    """.split()  # noqa: SIM905
)
