"""Reading of classic and Enhanced DICOM series of PET, MR and CT, and writing of derived classic series."""
