;; A robot arm tends a machining cell. Model-written.
(define (domain machining-cell)
  (:requirements :strips :typing :negative-preconditions)
  (:types part station - object steel-part aluminium-part - part machine store - station)
  (:constants lathe mill washer - machine gauge - store)
  (:predicates
    (at ?p - part ?s - station)
    (holding ?p - part)
    (gripper-empty)
    (occupied ?m - machine)
    (door-open ?m - machine)
    (turned ?p - part)
    (milled ?p - part)
    (oily ?p - part)
    (inspected ?p - part)
    (fits-chuck ?p - part)
    (tool-worn ?m - machine))

  (:action pick
    :parameters (?p - part ?s - store)
    :precondition (and (at ?p ?s) (gripper-empty))
    :effect (and (holding ?p) (not (at ?p ?s)) (not (gripper-empty))))

  (:action place
    :parameters (?p - part ?s - store)
    :precondition (and (holding ?p))
    :effect (and (at ?p ?s) (gripper-empty) (not (holding ?p))))

  (:action load
    :parameters (?p - part ?m - machine)
    :precondition (and (holding ?p) (door-open ?m) (not (occupied ?m)))
    :effect (and (at ?p ?m) (occupied ?m) (gripper-empty) (not (holding ?p))))

  (:action unload
    :parameters (?p - part ?m - machine)
    :precondition (and (at ?p ?m) (door-open ?m) (gripper-empty))
    :effect (and (holding ?p) (not (at ?p ?m)) (not (occupied ?m)) (not (gripper-empty))))

  (:action open-door
    :parameters (?m - machine)
    :precondition (and (not (door-open ?m)))
    :effect (and (door-open ?m)))

  (:action close-door
    :parameters (?m - machine)
    :precondition (and (door-open ?m))
    :effect (and (not (door-open ?m))))

  (:action turn
    :parameters (?p - part)
    :precondition (and (at ?p lathe) (fits-chuck ?p) (not (door-open lathe)) (not (tool-worn lathe)))
    :effect (and (turned ?p) (oily ?p)))

  (:action machine-on-mill
    :parameters (?p - part)
    :precondition (and (at ?p mill) (not (door-open mill)) (not (tool-worn mill)))
    :effect (and (milled ?p) (oily ?p)))

  (:action wash
    :parameters (?p - part)
    :precondition (and (at ?p washer) (not (door-open washer)))
    :effect (and (not (oily ?p))))

  (:action inspect
    :parameters (?p - part)
    :precondition (and (at ?p gauge) (not (oily ?p)))
    :effect (and (inspected ?p)))

  (:action change-tool
    :parameters (?m - machine)
    :precondition (and (tool-worn ?m) (door-open ?m) (not (occupied ?m)))
    :effect (and (not (tool-worn ?m)))))
